// Figures that several pages show in the same way.
import { h } from '../dom.js';
import { age, count, drain, duration, none, plural, rate } from '../format.js';
import { base, nodePage, targetName, targetPage, volumePage } from '../paths.js';
import { badge, banner, table } from './blocks.js';

// The overview lists this many problems, the worst first.
const MAX_PROBLEMS = 100;

// lacking flags figures that leave a node out.
export const lacking = ({ lacks }) => lacks && banner('warning', `These totals lack ${plural(lacks.length, 'node')}.`,
  `What is on ${lacks.join(', ')} is not counted.`);

// total writes a sum, marked as a lower bound if it lacks a node.
export const total = (n, { lacks }) =>
  (lacks ? h('span.warning.toned', { title: `Without ${lacks.join(', ')}` }, `≥ ${count(n)}`) : count(n));

const partlyPaused = ({ paused_nodes, node_count }) => paused_nodes < node_count && badge(`Paused on ${paused_nodes} of ${node_count} nodes`, 'warning');

export const marks = figures => [
  figures.paused && (partlyPaused(figures) || badge('Paused', 'notice')),
  figures.topic_paused && badge('Topic paused', 'notice'),
  figures.dead && badge('Dead letters'),
];

export const isStock = nodes => nodes.every(n => !n.millrace_version);

// latency is a column of the highest percentile, if the nodes measure any.
export function latency(rows) {
  const highest = row => row.e2e_processing_latency.percentiles?.toSorted((a, b) => b.quantile - a.quantile)[0];
  const sample = rows.map(highest).find(Boolean);
  return sample && [`Latency p${+(sample.quantile * 100).toFixed(2)}`, r => (highest(r)?.count ? duration(highest(r).value / 1e9) : none), 'number minor'];
}

// channelsOf returns a topic's channels, each of which knows its target.
export const channelsOf = t => t.channels.map(c => ({ ...c, target: { topic: t.topic_name, channel: c.channel_name } }));

// A table may list topics with their channels below them.
export const topicRow = t => ({ ...t, target: { topic: t.topic_name } });
export const ofChannel = cell => row => row.target.channel && cell(row);
export const treeColumn = ['Topic and channel', ({ target, ...figures }) =>
  [h('a', { href: targetPage(target), class: target.channel && 'child' }, target.channel ?? target.topic), marks(figures)]];

export const channelTable = (rows, name, otherwise) => table({
  label: 'Channels', rows, otherwise, key: c => targetName(c.target),
  columns: [
    ['Channel', c => [h('a', { href: targetPage(c.target) }, name(c.target)), marks(c)]],
    ['Waiting', c => total(c.depth, c), 'number'],
    ['In flight', c => count(c.in_flight_count), 'number minor'],
    ['In', c => rate(c.in_rate), 'number minor'],
    ['Out', c => rate(c.out_rate), 'number minor'],
    ['Oldest', c => age(c.oldest_age), 'number minor'],
    ['Consumers', c => count(c.client_count), 'number minor'],
    ['Time to drain', c => drain(c, c.depth), 'number'],
  ],
});

function pageOf(p) {
  if (p.kind === 'dead_letters') return targetPage(p, p.channel === 'held' ? 'messages' : 'dead');
  if (p.topic) return targetPage(p);
  if (p.volume) return volumePage(p.volume);
  return p.node ? nodePage(p.node) : `${base}/${p.lookupd ? 'lookup' : 'nodes'}`;
}

const placeOf = p => (p.topic ? targetName(p) : p.node ?? p.lookupd ?? p.volume ?? 'The cluster');
const explain = p => [p.detail, p.advice].filter(Boolean).join(' ');

export const problemList = problems => [
  h('ul.problems', problems.slice(0, MAX_PROBLEMS).map(p => h('li', { key: [p.kind, placeOf(p), p.advice].join(' ') },
    h('a', { href: pageOf(p), class: p.severity },
      badge(p.severity), h('strong', p.title), h('span.place', placeOf(p)), h('span.muted', explain(p)))))),
  problems.length > MAX_PROBLEMS && h('footer', `${count(problems.length - MAX_PROBLEMS)} more are not shown.`),
];

// problemsAt shows the problems of one topic, channel, node or volume.
export const problemsAt = (problems, { topic, channel, node, volume }) => problems
  .filter(p => p.topic === topic && p.channel === channel && p.node === node && p.volume === volume && p.kind !== 'paused')
  .map(p => banner(p.severity, `${p.title}.`, explain(p)));
