// The addresses of pages and of the API.

export const base = new URL('../..', import.meta.url).pathname.slice(0, -1);

// Browsers resolve . and .. in a path, but both are legal names.
const segment = name => (/^\.\.?$/.test(name) ? `~${name}` : encodeURIComponent(name));
export const fromSegment = text => decodeURIComponent(text).replace(/^~/, '');

// withQuery appends the parameters that have a value.
export function withQuery(path, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

// A target is {topic} or {topic, channel}.
export const targetName = ({ topic, channel }) => (channel ? `${topic} / ${channel}` : topic);
export const targetKind = ({ channel }) => (channel ? 'channel' : 'topic');
export const targetPath = ({ topic, channel }) => `/topics/${[topic, channel].filter(Boolean).map(segment).join('/')}`;
export const targetPage = (target, tab) => withQuery(base + targetPath(target), { tab });

export const nodePath = node => `/nodes/${segment(node)}`;
export const nodePage = node => base + nodePath(node);
