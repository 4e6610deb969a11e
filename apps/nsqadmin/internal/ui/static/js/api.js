// Calls nsqadmin's API, with the token that the user gave this tab.
import { base, withQuery } from './paths.js';

export const token = {
  get: () => sessionStorage.getItem('token') ?? '',
  set: value => sessionStorage.setItem('token', value),
};

// session is how nsqadmin is set up and who the user is: /api/session.
export const session = {};

// rights are what the user may do on this page: /api/access. Until that is known, everything is offered.
export const rights = { refused: {} };

// refusal says why the user may not use a class of routes: read, manage, admin or policy.
export function refusal(needs) {
  if (session.admin === false) return 'For admin users only';
  if (!rights.refused[needs]) return null;
  return rights.tokens && !token.get() ? 'This needs a token: give one under Token, at the top' : rights.refused[needs];
}

// Figures need no token, and are refused with one that is limited to some topics.
const takesToken = (method, path) => method !== 'GET' || /^\/(access|messages|find)\b/.test(path);

// link says whether nsqadmin answered the last call, whichever part of a page made it.
export const link = { up: true };

export async function call(method, path, body, { secret = token.get(), signal } = {}) {
  const headers = secret && takesToken(method, path) ? { 'X-Millrace-Token': secret } : {};
  if (body) headers['Content-Type'] = 'application/json';
  const response = await fetch(`${base}/api${path}`, { method, headers, signal, body: body && JSON.stringify(body) }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  const answered = Boolean(reply) || response?.status < 500; // a proxy may fail in its place
  if (!signal?.aborted) link.up = answered;
  if (!answered) throw new Error('nsqadmin does not answer.');
  if (response.ok && reply) return reply;
  const why = reply?.detail ?? reply?.message?.replace('UPSTREAM_ERROR: ', '') ?? `nsqadmin answered ${response.status}`;
  throw new Error(response.status === 401 ? `This needs a token: give one under Token, at the top. (${why})` : why);
}

export const get = (path, params, options) => call('GET', withQuery(path, params), null, options);

// attempt is get for a part of a page: a failure becomes {error}.
export const attempt = (...request) => get(...request).catch(error => ({ error: error.message }));
