// A channel's consumers, and who holds its oldest messages.
import { attempt, session } from '../api.js';
import { h } from '../dom.js';
import { age, count, none, since, until } from '../format.js';
import { targetPath } from '../paths.js';
import { kick } from './actions.js';
import { action, badge, banner, card, nodeLink, table } from './blocks.js';
import { isStock } from './figures.js';

const OLDEST = 5; // in-flight messages to show

const keyOf = c => `${c.node} ${c.remote_address}`;
const named = c => [h('strong', c.client_id || c.hostname), h('small', c.remote_address)];
const traits = c => [
  c.tls && 'TLS', c.snappy && 'snappy', c.deflate && 'deflate', c.authed && (c.auth_identity || 'authenticated'),
  c.sample_rate > 0 && `${c.sample_rate}% sample`, c.topology_region, c.topology_zone,
].filter(Boolean).map(trait => badge(trait));

export class Consumers {
  constructor(target) {
    this.target = target;
  }

  async load(live) {
    const busy = live.topics[0]?.channels.some(c => c.channel_name === this.target.channel && c.in_flight_count > 0);
    const [channel, held] = await Promise.all([
      attempt(targetPath(this.target)),
      busy && session.admin !== false && !isStock(live.nodes) && attempt('/messages', { ...this.target, state: 'in_flight', limit: OLDEST }),
    ]);
    return { channel, held, modern: new Set(live.nodes.filter(n => n.millrace_version).map(n => n.node)) };
  }

  view({ channel, held, modern }) {
    const clients = channel.clients ?? [];
    const holderOf = m => clients.find(c => c.node === m.node && c.remote_address === m.holder);
    const kickButton = c => c && modern.has(c.node) &&
      action('Kick', () => kick(this.target, c.node, c.remote_address), { needs: 'admin', class: 'danger', 'aria-label': `Kick ${c.remote_address}` });
    return [
      held && card({ title: 'Oldest in flight', note: 'Who holds the messages that have been unfinished longest.' },
        held.error ? banner('warning', 'Holders cannot be shown.', held.error) : table({
          label: 'Oldest in flight', rows: held.messages, key: m => `${m.node} ${m.id}`, otherwise: 'Nothing is in flight just now.',
          columns: [
            ['Message', m => h('code', m.id), 'minor'],
            ['Held by', m => (holderOf(m) ? named(holderOf(m)) : m.holder ?? 'A consumer that has gone'), 'prose'],
            ['Node', m => nodeLink(m.node), 'minor'],
            ['Age', m => since(m.timestamp), 'number'],
            ['Attempt', m => count(m.attempts), 'number minor'],
            ['Times out in', m => until(m.deadline), 'number minor'],
            ['', m => kickButton(holderOf(m)), 'number'],
          ],
        })),
      card({ title: 'Consumers' }, channel.error ? banner('warning', 'Consumers cannot be shown.', channel.error) : table({
        label: 'Consumers', rows: clients, key: keyOf, otherwise: 'No consumer is connected.',
        columns: [
          ['Client', named],
          ['Agent', c => [h('span', c.user_agent || none), traits(c)], 'prose minor'],
          ['Node', c => nodeLink(c.node), 'minor'],
          ['Ready', c => count(c.ready_count), 'number minor'],
          ['In flight', c => count(c.in_flight_count), 'number'],
          ['Finished', c => count(c.finish_count), 'number'],
          ['Requeued', c => count(c.requeue_count), 'number minor'],
          ['Connected', c => age(c.connected), 'number minor'],
          ['', kickButton, 'number'],
        ],
      })),
    ];
  }
}
