// The replicated volumes, and one of them.
import { get } from '../api.js';
import { h } from '../dom.js';
import { age, count, none } from '../format.js';
import { base, targetPage } from '../paths.js';
import { banner, card, heading, nodeLink, table } from '../parts/blocks.js';
import { problemsAt } from '../parts/figures.js';
import { copyState, health, leads, partsIn, repair, volumeTable } from '../parts/volumes.js';

const load = () => get('/live');
const crumbs = [['Volumes', `${base}/volumes`]];

export const volumesPage = () => ({
  title: 'Volumes', load,
  view: live => [
    heading({ title: 'Volumes', note: "A volume holds one node's replicated topics, and has copies on three nodes. Only its leader delivers." }),
    card({}, volumeTable(live.volumes.toSorted((a, b) => a.whole - b.whole), live.topics,
      'No live node has one. A node makes its own at the first publish to a topic whose policy has replicas = 3.')),
  ],
});

const copies = v => card({ title: 'Copies', note: 'Lag counts the committed entries that a copy lacks.' }, table({
  label: 'Copies', rows: v.members, key: m => `${m.node} ${m.voter}`, otherwise: 'No node that answers says where they are.',
  columns: [
    ['Node', m => [nodeLink(m.address), h('small', leads(v, m) ? 'Leader' : m.voter ? 'Follower' : 'No vote yet', m.node === v.founder && ', founder')]],
    ['State', m => [copyState(v, m), v.leader && h('small', m.away > 0 && `For ${age(m.away)}. `, repair(m))], 'prose'],
    ['Lag', m => (v.exact ? count(m.lag ?? 0) : none), 'number'],
    ['Identity', m => h('code', m.node), 'minor'],
  ],
}));

const contents = (v, topics) => card({ title: 'Topics in it' }, table({
  label: 'Topics', rows: partsIn(topics, v), key: p => p.topic, otherwise: v.leader ? 'It has none.' : 'Only a leader can say.',
  columns: [['Topic', p => h('a', { href: targetPage(p) }, p.topic)], ['Unfinished', p => count(p.depth), 'number']],
}));

export function volumePage(id) {
  function view(live) {
    const v = live.volumes.find(({ id: other }) => other === id);
    if (!v) return [heading({ title: id, crumbs }), banner('notice', 'No live node has a copy of this volume.', 'It was deleted once empty, or its nodes are all away.')];
    return [
      heading({ title: id, crumbs, badges: health(v), note: `Term ${v.term}` }),
      problemsAt(live.problems, { volume: id }),
      copies(v),
      contents(v, live.topics),
    ];
  }
  return { title: `Volume ${id}`, load, view };
}
