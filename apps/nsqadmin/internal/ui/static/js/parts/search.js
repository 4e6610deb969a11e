// Searches a topic on every node. The address holds the search.
import { attempt } from '../api.js';
import { h } from '../dom.js';
import { count, moment, plural, until } from '../format.js';
import { asked, here, targetPage, withQuery } from '../paths.js';
import { leaving, redraw, visit } from '../screen.js';
import { action, badge, banner, card, empty, field, partial } from './blocks.js';
import { message } from './message.js';
import { askPlanned } from './plan.js';

const FIELDS = [
  ['key', 'Key'], ['id', 'Id', '16 hex digits'], ['dedup', 'Dedup id'], ['header', 'Header', 'name: value'], ['contains', 'Text in the body'],
];

const STATES = {
  ready: ['Waiting', 'notice'], in_flight: ['In flight', 'notice'], deferred: ['Deferred', 'notice'],
  finished: ['Finished', 'good'], cancelled: ['Cancelled', 'warning'], not_routed: ['Not routed'],
};

const originOf = letter => ({ topic: letter.headers['millrace-origin-topic']?.[0], channel: letter.headers['millrace-origin-channel']?.[0] });
const originId = letter => letter.headers['millrace-origin-id']?.[0];
const waits = m => Object.values(m.channels).some(({ state }) => ['ready', 'in_flight', 'deferred'].includes(state));

// take is a button that cancels or erases what a topic has with a key or an id.
function take(verb, label, request) {
  const what = `${verb} ${request.key ? 'the messages' : 'the message'}`;
  const title = `${what} ${request.key ? 'with this key' : request.id}`;
  const open = () => askPlanned(verb.toLowerCase(), () => request, { title, verb: what, dismiss: 'Keep', danger: true });
  return action(label, open, { needs: verb === 'Erase' ? 'admin' : 'read', class: 'danger', 'aria-label': request.id && title });
}

// A message that no channel has got yet waits in its topic.
const takeOne = m => h('div.row',
  (waits(m) || !Object.keys(m.channels).length) && take('Cancel', 'Cancel', { topic: m.topic, id: m.id }),
  take('Erase', 'Erase', { topic: m.topic, id: m.id }));

// standings says where a match stands in each channel. A channel has finished a
// message that died in it, so only its dead letter tells the two apart.
function standings(m, letters) {
  const rows = Object.entries(m.channels).map(([channel, s]) => {
    const dead = s.state === 'finished' && letters.some(l => originId(l) === m.id && originOf(l).channel === channel);
    const notes = [
      s.attempts > 0 && plural(s.attempts, 'attempt'),
      s.deadline && `held by ${s.holder ?? 'a consumer that has gone'} for another ${until(s.deadline)}`,
      s.due && `due at ${moment(s.due)}, in ${until(s.due)}`,
    ];
    return h('li.row', dead ? badge('Died', 'critical') : badge(...(STATES[s.state] ?? [s.state])),
      h('a', { href: targetPage({ topic: m.topic, channel }) }, channel), h('span.muted', notes.filter(Boolean).join(', ')));
  });
  return rows.length ? h('ul.standings', { 'aria-label': 'In each channel' }, rows) : h('p.muted', 'Its topic has no channel on that node.');
}

const fate = letter => h('p.row',
  waits(letter) ? badge('Waits for a redrive', 'warning') : badge('Redriven, discarded or consumed'),
  h('span', 'Died in ', h('a', { href: targetPage(originOf(letter), 'dead') }, originOf(letter).channel), ', as ', h('code', originId(letter))));

export class Search {
  #reply; // null while the nodes are searching

  constructor(topic) {
    const { node, from, ...rest } = asked();
    this.topic = topic;
    this.scope = { node, from };
    this.terms = Object.fromEntries(FIELDS.filter(([name]) => rest[name]).map(([name]) => [name, rest[name]]));
  }

  // A scan may take long, so the page does not wait for it.
  load() {
    if (this.#reply !== undefined || !Object.keys(this.terms).length) return;
    this.#reply = null;
    this.#search().then(reply => {
      this.#reply = reply;
      redraw();
    });
  }

  async #search() {
    const { header, ...terms } = this.terms;
    const [, name, value] = header?.match(/^(.+?)\s*[:=]\s*(.+)$/) ?? [];
    if (header && !name) return { error: 'Write a header as name: value.' };
    return attempt('/find', { topic: this.topic, ...terms, ...this.scope, [`h.${name}`]: value }, { signal: leaving() });
  }

  changed() {
    this.#reply &&= undefined;
  }

  #form() {
    const onsubmit = event => {
      event.preventDefault();
      const terms = [...new FormData(event.target)].map(([name, value]) => [name, name === 'contains' ? value : value.trim()]);
      visit(here({ ...Object.fromEntries(terms), node: null, from: null }));
    };
    return card({ title: 'Search', note: 'A message must match every field that is filled in. By key or id it is instant; the others read the whole topic.' },
      h('form.query', { onsubmit, role: 'search' },
        FIELDS.map(([name, label, placeholder]) =>
          field(label, h('input', { name, placeholder, value: this.terms[name] ?? '', autocapitalize: 'off', spellcheck: 'false' }))),
        h('button.primary', 'Search')));
  }

  #rest({ node, topic, next }) {
    const address = withQuery(targetPage({ topic }), { tab: 'search', ...(topic === this.topic ? this.terms : this.#letterTerms()), node, from: next });
    return h('footer', `${node} stopped before the end of ${topic}. `, h('a', { href: address }, 'Go on from there'));
  }

  // In a dead topic, a letter has its own id and no dedup id.
  #letterTerms() {
    const { id, dedup, ...kept } = this.terms;
    return { header: id ? `millrace-origin-id: ${id}` : `millrace-origin-topic: ${this.topic}`, ...kept };
  }

  #results(reply) {
    if (reply.error) return banner('warning', 'The search failed.', reply.error);
    const { matches, dead_letters: letters, rests = [] } = reply;
    const { node, from } = this.scope;
    const title = matches.length === 1 ? '1 match' : `${count(matches.length)} matches`;
    // A cancel knows no other filter, so it is offered only where it takes what the search shows.
    const { key, ...others } = this.terms;
    const tools = key && !node && !Object.keys(others).length && matches.length + letters.length > 0
      && ['Cancel', 'Erase'].map(verb => take(verb, `${verb} all with this key`, { topic: this.topic, key }));
    return [
      partial(reply),
      card({ title: rests.some(r => r.topic === this.topic) ? `${title} so far` : title, tools, note: node && `On ${node} only, from ${from ?? 'oldest'}.` },
        matches.length ? h('ul', { 'aria-label': 'Matches' }, matches.map(m => message(m, { more: h('div.outcome', standings(m, letters), takeOne(m)) })))
          : empty('Nothing that was searched matches. A finished message stays on disk only as long as its topic has retention.'),
        rests.map(rest => this.#rest(rest))),
      letters.length > 0 && card({ title: plural(letters.length, 'dead letter'), note: 'They came from messages that match, even if those are gone.' },
        h('ul', { 'aria-label': 'Dead letters' }, letters.map(letter => message(letter, {
          more: h('div.outcome', fate(letter), originId(letter) && take('Erase', 'Erase', { topic: this.topic, id: originId(letter) })),
        })))),
    ];
  }

  view() {
    return [this.#form(), this.#reply === null && h('p.card.empty', { role: 'status' }, 'Searching every node…'), this.#reply && this.#results(this.#reply)];
  }
}
