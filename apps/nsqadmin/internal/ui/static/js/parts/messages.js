// Browses messages across nodes. A list is read when asked for, and then stands
// still, so that it can be read and chosen from.
import { attempt } from '../api.js';
import { h } from '../dom.js';
import { bytes, moment, plural, since, until } from '../format.js';
import { redraw, refresh } from '../screen.js';
import { redrive } from './actions.js';
import { action, badge, banner, card, empty, partial, select } from './blocks.js';

const PAGE = 50;
const CAUSES = {
  requeued: 'Requeued', timed_out: 'Timed out', disconnected: 'Disconnected',
  no_attempts_left: 'No attempts left', too_many_hops: 'Forwarded too often', too_large: 'Too large to forward',
};

const keyOf = m => `${m.node} ${m.id}`;
const hex = base64 => [...atob(base64)].map(c => c.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');

function message(m, checkbox) {
  const header = name => m.headers[name]?.[0];
  const attempts = Number(header('millrace-attempts') ?? m.attempts);
  const headers = Object.entries(m.headers).flatMap(([name, values]) => values.map(value => `${name}: ${value}`));
  const facts = [
    m.node, `seq ${m.seq}`, moment(m.timestamp), `${since(m.timestamp)} old`, bytes(m.size),
    attempts > 0 && plural(attempts, 'attempt'),
    m.deadline && `held by ${m.holder ?? 'a consumer that has gone'} for another ${until(m.deadline)}`,
    m.due && `due in ${until(m.due)}`,
  ];
  return h('li.message', { key: keyOf(m) },
    h('div.row',
      h('label', checkbox, h('code', m.id)),
      Object.hasOwn(CAUSES, header('millrace-cause')) && badge(CAUSES[header('millrace-cause')], 'warning'),
      m.body_base64 && badge('Binary, in hex'),
      m.truncated && badge('Start only'),
      facts.filter(Boolean).map(fact => h('span.muted', fact))),
    h('pre', m.body_base64 ? hex(m.body_base64) : m.body),
    headers.length + m.keys.length > 0 && h('details', h('summary', 'Keys and headers'),
      [...m.keys.map(key => `key ${key}`), ...headers].map(line => h('code', line))));
}

// A listing holds the reply to a query until the query changes.
class Listing {
  constructor(query) {
    this.query = { ...query, limit: PAGE };
  }

  load() {
    return (this.reply ??= attempt('/messages', this.query));
  }

  changed() {
    this.reply = null;
  }

  ask(change) {
    Object.assign(this.query, change);
    this.changed();
    refresh();
  }

  list(reply, otherwise, checkbox = () => null) {
    if (reply.error) return banner('warning', 'Messages cannot be shown.', reply.error);
    return [partial(reply), reply.messages.length ? h('ul', reply.messages.map(m => message(m, checkbox(m)))) : empty(otherwise)];
  }

  reloadButton() {
    return h('button', { type: 'button', onclick: () => this.ask() }, 'Reload');
  }
}

const clipped = reply => reply.messages?.length === PAGE && h('footer', `These are the oldest ${PAGE}.`);

// Unfinished shows a channel's messages in one state.
export class Unfinished extends Listing {
  view(reply) {
    const states = select({ 'aria-label': 'State', onchange: event => this.ask({ state: event.target.value }) },
      [['ready', 'Waiting'], ['in_flight', 'In flight'], ['deferred', 'Deferred']]);
    return card({ title: 'Unfinished messages', note: 'From every node, oldest first. Looking consumes nothing.', tools: [states, this.reloadButton()] },
      this.list(reply, 'No message is in this state.'), clipped(reply));
  }
}

// Log pages through what a topic has on disk.
export class Log extends Listing {
  view(reply) {
    const onsubmit = event => {
      event.preventDefault();
      this.ask({ from: event.target.elements.from.value, after: null });
    };
    const start = h('form.row', { onsubmit },
      h('input', { name: 'from', 'aria-label': 'Start at', placeholder: 'oldest, or time:-10m', autocapitalize: 'off' }), h('button', 'Read'));
    return card({ title: 'Messages on disk', note: 'From every node, oldest first. Reading consumes nothing.', tools: start },
      this.list(reply, 'There are no messages from here on.'),
      reply.next && h('footer', h('button', { onclick: () => this.ask({ after: reply.next }) }, reply.messages.length === PAGE ? 'Next page' : 'Look for newer')));
  }
}

// DeadLetters lets the user choose among a channel's dead letters.
export class DeadLetters extends Listing {
  #chosen = new Set();

  constructor(target) {
    super({ ...target, state: 'dead' });
    this.target = target;
  }

  #checkbox(label, messages) {
    const onchange = event => {
      for (const m of messages) this.#chosen[event.target.checked ? 'add' : 'delete'](keyOf(m));
      redraw();
    };
    return h('input', { type: 'checkbox', 'aria-label': label, checked: messages.every(m => this.#chosen.has(keyOf(m))), onchange });
  }

  view(reply, { lacks }) {
    const all = reply.messages ?? [];
    const messages = all.filter(m => this.#chosen.has(keyOf(m)));
    const buttons = (scope, options, disabled) => [
      action(`Redrive ${scope}`, () => redrive(this.target, options), { disabled, class: options.messages && 'primary' }),
      action(`Discard ${scope}`, () => redrive(this.target, { ...options, discard: true }), { disabled, class: 'danger' }),
    ];
    const tools = [messages.length ? buttons(`${messages.length} chosen`, { messages }) : buttons('all', { lacks }, !all.length), this.reloadButton()];
    return card({ title: 'Dead letters', note: 'Messages that used up their attempts in this channel.', tools },
      all.length > 1 && h('div.message', h('label', this.#checkbox('Choose all that are shown', all), 'Choose all that are shown')),
      this.list(reply, 'This channel has no dead letters.', m => this.#checkbox(`Choose ${m.id}`, [m])), clipped(reply));
  }
}
