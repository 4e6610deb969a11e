// One node.
import { attempt, get } from '../api.js';
import { age, bytes, count, duration, plural, since } from '../format.js';
import { base, nodePath, targetName } from '../paths.js';
import { badge, banner, card, heading, table, tiles } from '../parts/blocks.js';
import { drainActions, drainCard } from '../parts/drain.js';
import { channelsOf, ofChannel, problemsAt, topicRow, treeColumn } from '../parts/figures.js';
import { gossip, outdated, status, unlisted, version } from '../parts/nodes.js';
import { volumesOn, volumeTable } from '../parts/volumes.js';

const YEAR = 365 * 86400;
const crumbs = [['Nodes', `${base}/nodes`]];

const summary = n => tiles(
  ['Up for', since(n.start_time * 1e9), version(n)],
  ['Gossip', gossip(n), n.gossip ? 'as its peers see it' : 'listed by a lookupd or a flag'],
  ['Backlog', count(n.backlog), plural(n.client_count, 'consumer')],
  n.millrace_version && ['On disk', bytes(n.disk_bytes), plural(n.topic_count, 'topic')],
  n.millrace_version && ['Free space', bytes(n.free_bytes), n.full_seconds < YEAR ? `full in ${duration(n.full_seconds)} at this rate` : 'not filling']);

const holdings = topics => card({ title: 'Topics on this node' }, table({
  label: 'Topics', key: r => targetName(r.target), otherwise: 'It has no topics.',
  rows: topics.flatMap(t => [topicRow(t), ...channelsOf(t)]),
  columns: [
    treeColumn,
    ['Waiting', r => count(r.depth), 'number'],
    ['In flight', ofChannel(c => count(c.in_flight_count)), 'number minor'],
    ['Deferred', ofChannel(c => count(c.deferred_count)), 'number minor'],
    ['Oldest', ofChannel(c => age(c.oldest_age)), 'number minor'],
    ['Messages', r => count(r.message_count), 'number minor'],
    ['Consumers', ofChannel(c => count(c.client_count)), 'number minor'],
  ],
}));

function absence(departure) {
  if (!departure) return banner('notice', 'The cluster lists no such node.', 'It has left, or never joined.');
  const ago = since(Date.parse(departure.at) * 1e6);
  return banner('good', departure.drained ? 'This node was drained, and has exited.' : 'This node was stopped.', `It left the cluster ${ago} ago.`);
}

export function nodePage(name) {
  async function load() {
    const live = await get('/live');
    const node = live.nodes.find(n => n.node === name);
    const [details, drain] = await Promise.all([
      node && !node.error && attempt(nodePath(name)),
      node?.draining && attempt(`${nodePath(name)}/drain`),
    ]);
    return { live, node, details, drain };
  }

  function view({ live, node, details, drain }) {
    if (!node) return [heading({ title: name, crumbs }), absence(live.departed.find(d => d.node === name))];
    const place = [node.topology_region, node.topology_zone].filter(Boolean).map(text => badge(text));
    const volumes = volumesOn(live, name);
    return [
      heading({
        title: name, crumbs, note: node.tcp_port > 0 && `${node.hostname} · TCP port ${node.tcp_port}`,
        badges: [status(node, live.problems), outdated(node, live.nodes), unlisted(node), place],
        actions: !node.error && node.millrace_version && drainActions(name, drain),
      }),
      problemsAt(live.problems, { node: name }),
      !node.error && summary(node),
      drain?.draining && drainCard(drain),
      volumes.length > 0 && card({ title: 'Volumes with a copy here' }, volumeTable(volumes, live.topics)),
      details && (details.error ? banner('warning', 'Its topics cannot be shown.', details.error) : holdings(details.topics)),
    ];
  }

  return { title: name, load, view };
}
