// What pages are built from.
import { refusal } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { asked, here, nodePage } from '../paths.js';
import { redraw } from '../screen.js';

// A table shows this many rows at first, and as many more at each request.
const ROWS = 500;
const unfolded = new Map(); // the rows that were asked for, by page and table

export const badge = (text, tone) => h('span.badge', { class: tone }, text);
export const empty = text => h('p.empty', text);

// address lets a line break before the port, rather than inside it.
export const address = node => node.split(/(?=:\d+$)/).map((part, i) => [i > 0 && h('wbr'), part]);
export const nodeLink = node => h('a', { href: nodePage(node) }, address(node));

export const banner = (tone, title, text) =>
  h('p.banner', { class: tone, role: tone === 'critical' ? 'alert' : 'status' }, h('strong', title), ' ', text);

// partial shows the warning of a reply that some daemons are missing from.
export const partial = reply => reply.message && banner('warning', 'Not every node is included.', reply.message.replace('WARNING: ', ''));

export const field = (label, control, hint) => h('label.field', h('span', label), control, hint && h('small', hint));

export const select = (props, options) => h('select', props, options.map(([value, label]) => h('option', { value }, label ?? value)));

// action is a button for those who have the class of access that it needs.
export const action = (label, onclick, { needs = 'manage', ...props } = {}) =>
  h('button', { type: 'button', onclick, ...props, ...(refusal(needs) && { disabled: true, title: refusal(needs) }) }, label);

export function heading({ title, crumbs, badges, note, actions }) {
  return h('div.heading',
    h('div',
      crumbs && h('nav.crumbs', { 'aria-label': 'Breadcrumb' }, crumbs.map(([name, href]) => [h('a', { href }, name), ' / '])),
      h('div.row', h('h1', title), badges),
      note && h('p.muted', note)),
    actions && h('div.row', actions));
}

export function card({ title, note, tools }, ...content) {
  return h('section.card', { key: title },
    title && h('header', h('div', h('h2', title), note && h('p', note)), tools && h('div.row', tools)),
    content);
}

// tiles takes rows of [label, value, note, tone].
export const tiles = (...rows) => h('dl.card.tiles', rows.filter(Boolean).map(([label, value, note, tone]) =>
  h('div', { class: tone }, h('dt', label), h('dd', value), note && h('dd', note))));

// A column is [heading, cell(row), classes]. The class number aligns it right,
// prose lets it wrap, and minor hides it on a phone.
export function table({ label, columns, rows, key, otherwise }) {
  if (!rows.length) return empty(otherwise);
  const shown = columns.filter(Boolean);
  const id = `${location.pathname} ${label}`;
  const limit = unfolded.get(id) ?? ROWS;
  const unfold = () => {
    unfolded.set(id, limit + ROWS);
    redraw();
  };
  return [
    h('div.scroll', h('table', { 'aria-label': label },
      h('thead', h('tr', shown.map(([name, , classes]) => h('th', { class: classes, scope: 'col' }, name || h('span.unseen', 'Actions'))))),
      h('tbody', rows.slice(0, limit).map(row =>
        h('tr', { key: key(row) }, shown.map(([, cell, classes]) => h('td', { class: classes }, cell(row)))))))),
    rows.length > limit && h('footer.row', `${count(limit)} of ${count(rows.length)}`, h('button', { type: 'button', onclick: unfold }, 'Show more')),
  ];
}

// tabs takes {name: {label, mark}} and links to each by the query's tab.
export const tabs = (all, chosen) => h('nav.tabs', { 'aria-label': 'Sections' }, Object.entries(all).map(([name, { label, mark }]) =>
  h('a', { href: `?tab=${name}`, 'aria-current': name === chosen && 'true' }, label, mark)));

export const chosenTab = (...names) => (names.includes(asked().tab) ? asked().tab : names[0]);

// A filter narrows a page's names. It is kept in the address.
export function nameFilter() {
  const value = asked().filter;
  let text = value ?? '';
  const oninput = event => {
    text = event.target.value.trim();
    history.replaceState(history.state, '', here({ filter: text }));
    redraw();
  };
  return {
    input: h('input', { type: 'search', placeholder: 'Filter (press /)', 'aria-label': 'Filter by name', value, oninput }),
    matches: name => name.toLowerCase().includes(text.toLowerCase()),
    otherwise: unfiltered => (text ? 'No name matches.' : unfiltered),
  };
}
