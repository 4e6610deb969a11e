// Shows one message.
import { h } from '../dom.js';
import { bytes, moment, plural, since, until } from '../format.js';
import { badge } from './blocks.js';

const CAUSES = {
  requeued: 'Requeued', timed_out: 'Timed out', disconnected: 'Disconnected', rejected: 'Rejected',
  no_attempts_left: 'No attempts left', too_many_hops: 'Forwarded too often', too_large: 'Too large to forward',
};

// Valid UTF-8 that has these is not text: protobuf often is such.
const CONTROLS = /(?![\t\n\r])\p{Cc}/u;
const LINE = 16; // bytes in a line of hex

export const keyOf = m => `${m.node} ${m.id}`;

// binary returns the bytes of a body that is not text.
function binary(m) {
  if (m.body_base64) return [...atob(m.body_base64)].map(c => c.charCodeAt(0));
  return CONTROLS.test(m.body ?? '') && [...new TextEncoder().encode(m.body)];
}

const dump = all => Array.from({ length: Math.ceil(all.length / LINE) }, (_, i) => {
  const line = all.slice(i * LINE, (i + 1) * LINE);
  const text = String.fromCharCode(...line).replace(/[^ -~]/g, '·');
  return `${line.map(b => b.toString(16).padStart(2, '0')).join(' ').padEnd(3 * LINE)} ${text}`;
}).join('\n');

// message describes a list item. A checkbox goes before its id, and more below its body.
export function message(m, { checkbox, more } = {}) {
  const header = name => m.headers[name]?.[0];
  const attempts = Number(header('millrace-attempts') ?? m.attempts);
  const headers = Object.entries(m.headers).flatMap(([name, values]) => values.map(value => `${name}: ${value}`));
  const raw = binary(m);
  const facts = [
    m.node, `seq:${m.seq}`, moment(m.timestamp), `${since(m.timestamp)} old`, bytes(m.size),
    attempts > 0 && plural(attempts, 'attempt'),
    m.deadline && `held by ${m.holder ?? 'a consumer that has gone'} for another ${until(m.deadline)}`,
    m.due && `due in ${until(m.due)}`,
    m.priority && `${m.priority} priority`,
  ];
  return h('li.message', { key: keyOf(m) },
    h('div.row',
      h('label', checkbox, h('code', m.id)),
      Object.hasOwn(CAUSES, header('millrace-cause')) && badge(CAUSES[header('millrace-cause')], 'warning'),
      raw && badge('Binary, in hex'),
      m.truncated && badge('Start only'),
      facts.filter(Boolean).map(fact => h('span.muted', fact))),
    m.keys.length > 0 && h('div.row', h('span.muted', m.keys.length > 1 ? 'Keys' : 'Key'), m.keys.map(key => h('code.pattern', key))),
    h('pre', { class: raw && 'hex', tabindex: 0 }, raw ? dump(raw) : m.body),
    headers.length > 0 && h('details', h('summary', plural(headers.length, 'header')), headers.map(line => h('code', line))),
    more);
}
