// Starts, follows and cancels the drain of a node.
import { call, get } from '../api.js';
import { h } from '../dom.js';
import { count, none, plural } from '../format.js';
import { nodePath, targetName, targetPage } from '../paths.js';
import { action, banner, card, field, select, table } from './blocks.js';
import { ask, Outdated, outcomes } from './dialog.js';
import { channelsOf } from './figures.js';
import { volumesOn } from './volumes.js';

const route = name => `${nodePath(name)}/drain`;

// survey reads what a drain of a node would meet.
async function survey(name, { handover, exit }) {
  const [live, { topics }] = await Promise.all([get('/live'), get(nodePath(name))]);
  const peers = live.nodes.filter(n => n.node !== name && !n.error && !n.draining);
  const takers = peers.filter(n => n.gossip === 'alive');
  const volumes = volumesOn(live, name);
  const kept = volumes.filter(v => !handover || takers.every(n => v.members.some(m => m.address === n.node)));
  const unattended = topics.flatMap(channelsOf).filter(c => c.depth + c.deferred_count > 0 && (c.paused || !c.client_count));
  const warnings = [
    !peers.length && ['No other node takes publishes.', 'Producers will have nowhere to send.'],
    handover && !takers.length && ['No node can take its messages.', 'A handover needs a Millrace node that gossips and is not draining.'],
    !handover && unattended.length > 0 && ['It may wait for ever.', 'Some channels with messages here are paused, or have no consumer on this node.'],
    exit && kept.length > 0 && [`${plural(kept.length, 'volume')} will be a copy short once it exits.`,
      handover ? 'There is no node without a copy to take its place.' : 'Only a handover moves copies first.'],
  ].filter(Boolean);
  const rows = [
    ['Unfinished messages', live.nodes.find(n => n.node === name)?.backlog ?? 0],
    ['Channels with messages that nobody is taking', unattended.length],
    ['Volumes that it leads', volumes.filter(v => v.leader === name).length],
    ['Volumes that it has a copy of', volumes.length],
    ['Other nodes that take publishes', peers.length],
  ];
  return {
    warnings: warnings.map(([title]) => title),
    view: [
      warnings.map(([title, text]) => banner('warning', title, text)),
      card({}, table({ label: 'Preview', rows, key: ([what]) => what, columns: [['As it is now', ([what]) => what], ['Count', ([, n]) => count(n), 'number']] })),
    ],
  };
}

// start asks for a drain, or for other options for the one under way.
function start(name, drain) {
  const options = values => ({ handover: values.handover === 'true', exit: values.exit === 'true' });
  let shown;
  ask({
    title: `Drain ${name}`, verb: 'Drain', danger: true,
    text: 'The node refuses publishes from now on, even after a restart, and goes on delivering. No message is dropped, but those of ephemeral topics and channels do not move.',
    fields: () => h('div.fields',
      field('Its messages', select({ name: 'handover', value: String(drain?.handover ?? true) }, [['true', 'Hand them over to other nodes'], ['false', 'Wait for consumers']])),
      field('Once it is empty', select({ name: 'exit', value: String(drain?.exit ?? true) }, [['true', 'Exit'], ['false', 'Stay up']]))),
    preview: async values => (shown = await survey(name, options(values))).view,
    async run(values) {
      const before = shown;
      shown = await survey(name, options(values));
      if (shown.warnings.some(title => !before.warnings.includes(title))) throw new Outdated('The cluster has changed since the preview.', shown.view);
      return outcomes(await call('POST', route(name), options(values)), () => 'The drain has begun. Its page follows it.');
    },
  });
}

const cancel = name => ask({
  title: `Cancel the drain of ${name}`, verb: 'Take publishes again', dismiss: 'Keep draining',
  text: 'What it has handed over stays where it is. If it is waiting for a lost peer to adopt its messages, both nodes may then deliver them.',
  run: async () => outcomes(await call('DELETE', route(name)), () => 'It takes publishes again.'),
});

// drainActions are a node's buttons, given its drain if it has one.
export const drainActions = (name, drain) => (drain?.draining
  ? [action('Change drain', () => start(name, drain), { needs: 'admin' }), action('Cancel drain', () => cancel(name), { needs: 'admin' })]
  : action('Drain', () => start(name), { needs: 'admin', class: 'danger' }));

export const drainCard = drain => card({
  title: 'Drain',
  note: `${drain.handover ? `${plural(drain.moved, 'message')} handed over to peers` : 'Waiting for consumers'}. It ${drain.exit ? 'exits' : 'stays up'} once empty.`,
}, table({
  label: 'What blocks the drain', rows: drain.blockers, key: b => `${targetName(b)} ${b.reason}`, otherwise: 'Nothing is left.',
  columns: [
    ['Blocked by', b => (b.topic ? h('a', { href: targetPage(b) }, targetName(b)) : none)],
    ['Reason', b => b.reason, 'prose'],
    ['Messages', b => count(b.messages), 'number'],
  ],
}), drain.notes?.map(note => h('footer', h('strong', 'Note: '), note)));
