// Shows one page and keeps it fresh.
//
// A page is {title, load(), view(data)}. While the tab is visible, load is
// called again and again; if it fails, the last figures stay, marked as old.
import { link, session } from './api.js';
import { h, render } from './dom.js';
import { banner } from './parts/blocks.js';

const main = document.getElementById('main');
let current = {};
let timer;
let onStatus = () => {};

export function watchStatus(listener) {
  onStatus = listener;
}

export function show(page) {
  current.stay?.abort();
  current = { page, loads: 0, stay: new AbortController() };
  document.title = `${page.title} · Millrace`;
  main.setAttribute('aria-busy', 'true');
  return refresh();
}

// leaving returns a signal that aborts once another page is shown.
export const leaving = () => current.stay.signal;

export async function refresh() {
  clearTimeout(timer);
  const shown = current;
  const load = ++shown.loads;
  const answered = data => (link.up ? { data, error: null } : { error: new Error('nsqadmin does not answer.') });
  const outcome = await shown.page.load().then(answered, error => ({ error }));
  if (shown !== current || load !== shown.loads) return;
  Object.assign(shown, outcome);
  if (!document.hidden) timer = setTimeout(refresh, session.poll_ms ?? 2000);
  main.removeAttribute('aria-busy');
  onStatus(!shown.error);
  redraw();
}

export function redraw() {
  const { page, data, error } = current;
  if (!data && !error) return;
  render(main,
    error && banner('critical', data ? 'These figures are old.' : 'This page could not be loaded.', error.message),
    data && h('div.stack', { key: location.pathname }, page.view(data)));
}

// visit goes to an address, as a link would. The state survives a reload.
export function visit(address, state = null) {
  history.pushState(state, '', address);
  reopen();
}

// reopen starts the page afresh from its address.
export const reopen = () => void dispatchEvent(new Event('reopen'));

// changed tells the page that an action has altered what it shows.
export function changed() {
  current.page.changed?.();
  return refresh();
}

document.addEventListener('visibilitychange', () => document.hidden || refresh());
