// Every node.
import { get } from '../api.js';
import { h } from '../dom.js';
import { bytes, count, none, since } from '../format.js';
import { card, heading, nodeLink, table } from '../parts/blocks.js';
import { gossip, outdated, status, unlisted, version } from '../parts/nodes.js';

const ifPresent = cell => n => (n.error ? none : cell(n));

const view = ({ nodes, problems }) => [
  heading({ title: 'Nodes' }),
  card({}, table({
    label: 'Nodes', rows: nodes, key: n => n.node, otherwise: 'No node has joined yet.',
    columns: [
      ['Node', n => [nodeLink(n.node), h('small', [n.hostname, n.topology_region, n.topology_zone].filter(Boolean).join(' · '))]],
      ['Status', n => [status(n, problems), unlisted(n)]],
      ['Version', n => [h('span', version(n)), outdated(n, nodes)], 'minor'],
      ['Gossip', gossip, 'minor'],
      ['Topics', ifPresent(n => count(n.topic_count)), 'number minor'],
      ['Consumers', ifPresent(n => count(n.client_count)), 'number minor'],
      ['Backlog', ifPresent(n => count(n.backlog)), 'number'],
      ['On disk', ifPresent(n => (n.millrace_version ? bytes(n.disk_bytes) : none)), 'number minor'],
      ['Free', n => bytes(n.free_bytes), 'number minor'],
      ['Up for', ifPresent(n => since(n.start_time * 1e9)), 'number minor'],
    ],
  })),
];

export const nodesPage = () => ({ title: 'Nodes', load: () => get('/live'), view });
