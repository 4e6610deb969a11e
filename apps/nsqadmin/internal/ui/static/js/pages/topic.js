// One topic.
import { bytes, count, drain, none, rate, sum } from '../format.js';
import { create, tombstone } from '../parts/actions.js';
import { action, card, nodeLink, table, tiles } from '../parts/blocks.js';
import { channelTable, channelsOf, isStock, latency, marks, total } from '../parts/figures.js';
import { Log } from '../parts/messages.js';
import { Effective } from '../parts/policy.js';
import { Search } from '../parts/search.js';
import { targetScreen } from '../parts/target-page.js';
import { partsIn, volumeTable } from '../parts/volumes.js';

const summary = (t, live) => tiles(
  ['In', rate(t.in_rate), `${count(t.message_count)} since start`],
  ['In the topic', total(t.depth, t), 'not yet in a channel'],
  ['Backlog', total(t.backlog, t), 'with its channels'],
  ['Time to drain', drain(t, t.depth + sum(t.channels, c => c.depth)), 'of the slowest channel'],
  !isStock(live.nodes) && ['On disk', bytes(t.disk_bytes), `${count(t.staged_count)} staged · ${count(t.dropped_count)} dropped`]);

function volumes(t, live) {
  const rows = live.volumes.filter(v => partsIn([t], v).length);
  return rows.length > 0 && card({ title: 'Volumes', note: 'Where its replicated messages are.' }, volumeTable(rows, [t]));
}

const channels = {
  view: (_, t, live) => [
    card({ title: 'Channels' }, channelTable(channelsOf(t), c => c.channel, 'It has no channel, so it keeps its messages for the first.')),
    volumes(t, live),
  ],
};

const nodes = {
  view: (_, __, { parts }) => card({}, table({
    label: 'Nodes', rows: parts, key: t => t.node,
    columns: [
      ['Node', t => [nodeLink(t.node), marks({ paused: t.paused })]],
      ['In the topic', t => count(t.depth), 'number'],
      ['Published', t => count(t.message_count), 'number minor'],
      ['Channels', t => count(t.channels.length), 'number minor'],
      ['Sequences', t => (t.last_seq ? `${t.first_seq} to ${t.last_seq}` : none), 'number minor'],
      ['On disk', t => (t.disk_bytes ? bytes(t.disk_bytes) : none), 'number minor'],
      latency(parts),
      ['', t => action('Remove', () => tombstone(t.topic_name, t.node), { class: 'danger', 'aria-label': `Remove from ${t.node}` }), 'number'],
    ],
  })),
};

export const topicPage = topic => targetScreen({ topic }, {
  find: live => live.topics[0],
  summary,
  actions: () => action('New channel', () => create(topic)),
  panels: {
    overview: { label: 'Overview', panel: channels },
    messages: { label: 'Messages', panel: new Log({ topic }) },
    search: { label: 'Search', panel: new Search(topic) },
    nodes: { label: 'Nodes', panel: nodes },
    policy: { label: 'Policy', panel: new Effective({ topic }) },
  },
});
