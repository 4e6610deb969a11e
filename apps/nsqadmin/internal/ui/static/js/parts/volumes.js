// How replicated volumes are put into words.
import { h } from '../dom.js';
import { count, none, sum } from '../format.js';
import { volumePage } from '../paths.js';
import { badge, nodeLink, table } from './blocks.js';

export const COPIES = 3;

// By a copy's state: its label, its tone, and what is being done about it.
const STATES = {
  in_step: ['In step', 'good', ''],
  catching_up: ['Catching up', 'notice', 'The leader is sending what it has missed.'],
  filling: ['Filling', 'notice', 'A new copy, which is being filled from another.'],
  leaving: ['Leaving', 'notice', 'It keeps up until another node has taken its place.'],
  full: ['Disk full', 'critical', 'It goes on once its disk has room.'],
  away: ['Away', 'warning', 'After --replace-after it is made again on another node, if there is one.'],
  lost: ['Lost', 'critical', 'It has forgotten what it stored, and is filled anew.'],
  failed: ['Failed', 'critical', 'See the log of its node.'],
};

export const leads = (v, m) => m.address === v.leader && inStep(m);
export const inStep = m => m.voter && ['in_step', 'leaving'].includes(m.state);
export const repair = m => STATES[m.state]?.[2];
export const volumeLink = id => h('a', { href: volumePage(id) }, h('code', id));
export const volumesOn = (live, node) => live.volumes.filter(v => v.members.some(m => m.address === node));

// Only a leader knows how far a copy has come, but any copy knows which are away.
export const copyState = (v, m) => (v.leader || m.state === 'away' ? badge(...(STATES[m.state] ?? [m.state])) : badge('Unknown'));

export function health(v) {
  if (!v.leader) return badge('No leader', 'critical');
  if (v.whole) return badge('Whole', 'good');
  const copies = v.members.filter(inStep).length;
  return copies < COPIES ? badge(`${copies} of ${COPIES} copies`, 'warning') : badge('Moving a copy', 'notice');
}

// partsIn returns what the topics have in a volume.
export const partsIn = (topics, v) =>
  topics.flatMap(t => (t.parts ?? []).filter(p => p.volume === v.id).map(p => ({ ...p, topic: t.topic_name })));

// volumeTable lists volumes, with what these topics have in each.
export const volumeTable = (rows, topics, otherwise) => table({
  label: 'Volumes', rows, key: v => v.id, otherwise,
  columns: [
    ['Volume', v => volumeLink(v.id)],
    ['State', health],
    ['Leader', v => (v.leader ? nodeLink(v.leader) : none), 'prose minor'],
    ['Other copies', v => v.members.filter(m => !leads(v, m)).map(m => h('div.row.copy', nodeLink(m.address), !inStep(m) && copyState(v, m))), 'prose minor'],
    ['Largest lag', v => (v.exact ? count(Math.max(...v.members.map(m => m.lag ?? 0))) : none), 'number minor'],
    ['Unfinished', v => (v.leader ? count(sum(partsIn(topics, v), p => p.depth)) : none), 'number'],
  ],
});
