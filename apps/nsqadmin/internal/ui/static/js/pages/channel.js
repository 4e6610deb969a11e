// One channel.
import { age, bytes, count, drain, none } from '../format.js';
import { seek } from '../parts/actions.js';
import { action, badge, card, nodeLink, table, tiles } from '../parts/blocks.js';
import { Consumers } from '../parts/consumers.js';
import { isStock, latency, marks, total } from '../parts/figures.js';
import { DeadLetters, Unfinished } from '../parts/messages.js';
import { Effective } from '../parts/policy.js';
import { targetScreen } from '../parts/target-page.js';

const summary = (c, live) => tiles(
  ['Waiting', total(c.depth, c), `${count(c.message_count)} arrived since start`],
  ['In flight', total(c.in_flight_count, c), `${count(c.timeout_count)} timed out`],
  ['Deferred', total(c.deferred_count, c), `${count(c.requeue_count)} requeued`],
  !isStock(live.nodes) && ['Oldest', age(c.oldest_age), 'message that is due'],
  ['Time to drain', drain(c, c.depth), 'at the recent rates']);

// What a node says that its ready messages wait for.
const WAITS = {
  consumer: 'A consumer', rdy: 'RDY above 0', answers: 'Busy consumers', rate: 'The rate limit', order: 'Their turn', retry_delay: 'A retry’s backoff',
  unpause: 'The pause to end', policies: 'Current policies', handover: 'A handover', disk: 'The disk', keys: 'Keys to be read',
  forward: 'Room to forward', dead_topic: 'Room in the dead topic',
};

const nodeTable = rows => card({}, table({
  label: 'Nodes', rows, key: c => c.node,
  columns: [
    ['Node', c => [nodeLink(c.node), marks(c)]],
    ['Waiting', c => count(c.depth), 'number'],
    ['For', c => WAITS[c.progress?.waits_for] ?? none, 'prose'],
    ['In flight', c => count(c.in_flight_count), 'number'],
    ['Deferred', c => count(c.deferred_count), 'number minor'],
    ['Requeued', c => count(c.requeue_count), 'number minor'],
    ['Timed out', c => count(c.timeout_count), 'number minor'],
    ['Dropped', c => count(c.dropped_count), 'number minor'],
    ['Oldest', c => age(c.oldest_age), 'number minor'],
    ['Keeps on disk', c => (c.pinned_bytes ? bytes(c.pinned_bytes) : none), 'number minor'],
    ['Consumers', c => count(c.client_count), 'number minor'],
    latency(rows),
  ],
}));

const deadMark = c => (c.dead_letters > 0 ? badge(count(c.dead_letters), 'warning') : c.shared_dead_letters > 0 && badge('Shared'));

export function channelPage(topic, channel) {
  const target = { topic, channel };
  const within = topics => topics.flatMap(t => t.channels).filter(c => c.channel_name === channel);
  return targetScreen(target, {
    find: live => within(live.topics)[0],
    summary,
    actions: (c, live) => !isStock(live.nodes) && action('Seek', () => seek(target, within(live.parts).map(part => part.node)), { needs: 'admin' }),
    panels: {
      overview: { label: 'Overview', panel: new Consumers(target) },
      messages: { label: 'Messages', panel: new Unfinished(target) },
      dead: { label: 'Dead letters', panel: new DeadLetters(target), mark: deadMark },
      nodes: { label: 'Nodes', panel: { view: (_, __, live) => nodeTable(within(live.parts)) } },
      policy: { label: 'Policy', panel: new Effective(target) },
    },
  });
}
