// Browses messages across nodes. The address says which, so a reload or a link
// shows the same page. A list stands still once it is read, so that it can be
// read and chosen from.
import { attempt } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { asked, here, targetPage } from '../paths.js';
import { changed, redraw, visit } from '../screen.js';
import { redrive } from './actions.js';
import { action, banner, card, empty, field, partial, select } from './blocks.js';
import { keyOf, message } from './message.js';

const PAGE = 50;

const button = (label, onclick, enabled = true) => h('button', { type: 'button', onclick, disabled: !enabled }, label);

// A Listing holds the reply to a query until something is changed.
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

  list(reply, otherwise, checkbox = () => null) {
    if (reply.error) return banner('warning', 'Messages cannot be shown.', reply.error);
    return [partial(reply), reply.messages.length ? h('ul', reply.messages.map(m => message(m, { checkbox: checkbox(m) }))) : empty(otherwise)];
  }
}

// Log pages through what a topic has on disk.
export class Log extends Listing {
  constructor(target) {
    const { from, node, after } = asked();
    super({ ...target, from, node, after });
  }

  view(reply, _, live) {
    const { from = '', node = '', after } = this.query;
    const onsubmit = event => {
      event.preventDefault();
      visit(here({ ...Object.fromEntries(new FormData(event.target)), after: null }));
    };
    // A log is read forwards only, so the way back is where the earlier pages began.
    const earlier = history.state ?? [];
    const later = () => (reply.messages.length ? visit(here({ after: reply.next }), [...earlier, after]) : changed());
    const back = () => visit(here({ after: earlier.at(-1) }), earlier.slice(0, -1));
    return card({ title: 'Messages on disk', note: 'Oldest first, finished ones too. Reading consumes nothing.' },
      h('form.query', { onsubmit },
        field('Start at', h('input', { name: 'from', value: from, placeholder: 'oldest', autocapitalize: 'off' }),
          'time:-10m, or a time as shown. With a node, also seq:N or an id.'),
        field('Node', select({ name: 'node', value: node }, [['', 'All nodes'], ...live.parts.map(part => [part.node])])),
        h('button', 'Read')),
      this.list(reply, 'There are no messages from here on.'),
      (reply.next || after) && h('footer.row',
        button(after && !earlier.length ? 'First page' : 'Previous', back, after),
        reply.next && button(reply.messages.length === PAGE ? 'Next' : 'Look for newer', later)));
  }
}

// A ChannelListing pages through a channel's messages in one state.
class ChannelListing extends Listing {
  constructor(target, state) {
    super({ ...target, state, skip: Number(asked().skip) || 0 });
  }

  searchLink() {
    return h('a', { href: targetPage({ topic: this.query.topic }, 'search') }, 'Search the topic');
  }

  pager(reply, total) {
    const { skip } = this.query;
    const last = skip + (reply.messages?.length ?? 0);
    const turn = pages => () => visit(here({ skip: Math.max(0, skip + pages * PAGE) }));
    const beyond = !reply.more && last > 0 && total > last;
    return (skip > 0 || reply.more || beyond) && h('footer.row',
      button('Previous', turn(-1), skip > 0), button('Next', turn(1), reply.more),
      last > skip && `${count(skip + 1)} to ${count(last)} of ${count(Math.max(total, last))}.`,
      beyond && ' Reload for more; if none come, search the topic for them.');
  }
}

const STATES = { ready: ['Waiting', 'depth'], in_flight: ['In flight', 'in_flight_count'], deferred: ['Deferred', 'deferred_count'] };

// Unfinished shows a channel's messages in one state.
export class Unfinished extends ChannelListing {
  constructor(target) {
    super(target, Object.keys(STATES).find(state => state === asked().state) ?? 'ready');
  }

  view(reply, figures) {
    const { state } = this.query;
    const states = select({ 'aria-label': 'State', value: state, onchange: event => visit(here({ state: event.target.value, skip: 0 })) },
      Object.entries(STATES).map(([value, [label]]) => [value, label]));
    return card({ title: 'Unfinished messages', note: 'From every node, oldest first. Looking consumes nothing.', tools: [this.searchLink(), states, button('Reload', changed)] },
      this.list(reply, 'No message is in this state.'), this.pager(reply, figures[STATES[state][1]]));
  }
}

// DeadLetters lets the user choose among a channel's dead letters.
export class DeadLetters extends ChannelListing {
  #chosen = new Set();
  #counts;

  constructor(target) {
    super(target, 'dead');
    this.target = target;
  }

  // The list is read again whenever a letter has come or gone.
  load(_, { dead_letters, shared_dead_letters, dead_count }) {
    const counts = `${dead_letters} ${shared_dead_letters} ${dead_count}`;
    if (counts !== this.#counts) this.changed();
    this.#counts = counts;
    return super.load();
  }

  #checkbox(label, messages) {
    const onchange = event => {
      for (const m of messages) this.#chosen[event.target.checked ? 'add' : 'delete'](keyOf(m));
      redraw();
    };
    return h('input', { type: 'checkbox', 'aria-label': label, checked: messages.every(m => this.#chosen.has(keyOf(m))), onchange });
  }

  view(reply, { lacks, dead_letters }) {
    const all = reply.messages ?? [];
    const messages = all.filter(m => this.#chosen.has(keyOf(m)));
    const buttons = (scope, options, disabled) => [
      action(`Redrive ${scope}`, () => redrive(this.target, options), { needs: 'admin', disabled, class: options.messages && 'primary' }),
      action(`Discard ${scope}`, () => redrive(this.target, { ...options, discard: true }), { needs: 'admin', disabled, class: 'danger' }),
    ];
    const tools = [this.searchLink(), messages.length ? buttons(`${messages.length} chosen`, { messages }) : buttons('all', { lacks }, !all.length), button('Reload', changed)];
    return card({ title: 'Dead letters', note: 'Messages that used up their attempts in this channel.', tools },
      all.length > 1 && h('div.message', h('label', this.#checkbox('Choose all that are shown', all), 'Choose all that are shown')),
      this.list(reply, this.query.skip ? 'There are no more.' : 'This channel has no dead letters.', m => this.#checkbox(`Choose ${m.id}`, [m])),
      this.pager(reply, dead_letters));
  }
}
