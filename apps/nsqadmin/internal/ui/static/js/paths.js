// The addresses of pages and of the API.

export const base = new URL('../..', import.meta.url).pathname.slice(0, -1);

// Browsers resolve . and .. in a path, but both are legal names.
const segment = name => (/^\.\.?$/.test(name) ? `~${name}` : encodeURIComponent(name));

// fromSegment returns the name in a segment of a path, or nothing if it is not text.
export function fromSegment(text) {
  try {
    return decodeURIComponent(text).replace(/^~/, '');
  } catch {
    return '';
  }
}

// withQuery appends the parameters that have a value.
export function withQuery(path, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

// asked returns the parameters of the page's own address, and here that address with some of them changed.
export const asked = () => Object.fromEntries(new URLSearchParams(location.search));
export const here = change => withQuery(location.pathname, { ...asked(), ...change });

// A target is {topic} or {topic, channel}.
export const targetName = ({ topic, channel }) => (channel ? `${topic} / ${channel}` : topic);
export const targetKind = ({ channel }) => (channel ? 'channel' : 'topic');
export const targetPath = ({ topic, channel }) => `/topics/${[topic, channel].filter(Boolean).map(segment).join('/')}`;
export const targetPage = (target, tab) => withQuery(base + targetPath(target), { tab });

export const nodePath = node => `/nodes/${segment(node)}`;
export const nodePage = node => base + nodePath(node);
export const volumePage = id => `${base}/volumes/${segment(id)}`;
