// What pages are built from.
import { session } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { nodePage } from '../paths.js';

// A table shows this many rows, and says how many more there are.
const MAX_ROWS = 500;

export const badge = (text, tone) => h('span.badge', { class: tone }, text);
export const empty = text => h('p.empty', text);
export const nodeLink = node => h('a', { href: nodePage(node) }, node);

export const banner = (tone, title, text) =>
  h('p.banner', { class: tone, role: tone === 'critical' ? 'alert' : 'status' }, h('strong', title), ' ', text);

// partial shows the warning of a reply that some daemons are missing from.
export const partial = reply => reply.message && banner('warning', 'Not every node is included.', reply.message.replace('WARNING: ', ''));

export const field = (label, control, hint) => h('label.field', h('span', label), control, hint && h('small', hint));

export const select = (props, options) => h('select', props, options.map(([value, label]) => h('option', { value }, label ?? value)));

// action is a button that only admin users can press.
export const action = (label, onclick, props) =>
  h('button', { type: 'button', onclick, ...props, ...(!session.admin && { disabled: true, title: 'For admin users only' }) }, label);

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
  return [
    h('div.scroll', h('table', { 'aria-label': label },
      h('thead', h('tr', shown.map(([name, , classes]) => h('th', { class: classes, scope: 'col' }, name || h('span.unseen', 'Actions'))))),
      h('tbody', rows.slice(0, MAX_ROWS).map(row =>
        h('tr', { key: key(row) }, shown.map(([, cell, classes]) => h('td', { class: classes }, cell(row)))))))),
    rows.length > MAX_ROWS && h('footer', `${count(rows.length - MAX_ROWS)} more are not shown.`),
  ];
}

// tabs takes {name: {label, mark}} and links to each by the query's tab.
export const tabs = (all, chosen) => h('nav.tabs', { 'aria-label': 'Sections' }, Object.entries(all).map(([name, { label, mark }]) =>
  h('a', { href: `?tab=${name}`, 'aria-current': name === chosen && 'true' }, label, mark)));

export function chosenTab(...names) {
  const asked = new URLSearchParams(location.search).get('tab');
  return names.includes(asked) ? asked : names[0];
}
