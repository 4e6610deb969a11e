// The changes that can be made to topics and channels.
import { call, get } from '../api.js';
import { h } from '../dom.js';
import { count, moment, none, plural, sum } from '../format.js';
import { nodePath, targetKind, targetName, targetPath } from '../paths.js';
import { action, field, select } from './blocks.js';
import { ask, forecast, outcomes } from './dialog.js';

const unfinished = c => c.depth + c.in_flight_count + c.deferred_count;

const channelColumns = [
  ['Waiting', c => count(c.depth), 'number'],
  ['In flight', c => count(c.in_flight_count), 'number'],
  ['Deferred', c => count(c.deferred_count), 'number'],
  ['Consumers', c => count(c.client_count), 'number'],
];

const topicColumns = [
  ['In the topic', t => count(t.depth), 'number'],
  ['In channels', t => count(sum(t.channels, unfinished)), 'number'],
  ['Consumers', t => count(sum(t.channels, c => c.client_count)), 'number'],
];

const effects = {
  pause: {
    verb: 'Pause',
    topic: 'Publishes still succeed, but wait in the topic. Channels deliver what they already have.',
    channel: 'Deliveries stop, and new messages wait in the channel.',
  },
  unpause: {
    verb: 'Resume',
    topic: 'What waits in the topic goes on to its channels. A pause that a policy set stays until that policy changes.',
    channel: 'Deliveries start again. A pause that a policy set stays until that policy changes.',
  },
  empty: {
    verb: 'Empty', danger: true,
    topic: 'The messages in the topic are dropped for good. Those in its channels stay.',
    channel: 'Its waiting, in-flight and deferred messages are all dropped.',
  },
  delete: {
    verb: 'Delete', danger: true,
    topic: 'The topic, its channels and all their messages are deleted for good, and its consumers are disconnected.',
    channel: 'The channel is deleted with its unfinished messages, and its consumers are disconnected.',
  },
};

function confirm(name, target, lacks) {
  const { verb, danger, [targetKind(target)]: text } = effects[name];
  const path = targetPath(target);
  ask({
    title: `${verb} ${targetName(target)}`, text, verb, danger,
    preview: async () => forecast((await get(path)).nodes, target.channel ? channelColumns : topicColumns, lacks),
    run: async () => outcomes(await (name === 'delete' ? call('DELETE', path) : call('POST', path, { action: name })), undefined, lacks),
  });
}

// targetActions are the buttons of a topic or channel, given its figures.
export const targetActions = (target, { paused, lacks }) => [paused ? 'unpause' : 'pause', 'empty', 'delete'].map(name =>
  action(effects[name].verb, () => confirm(name, target, lacks), { class: effects[name].danger && 'danger' }));

export function seek(target, nodes, lacks) {
  let resolved; // what was previewed is what is done, however long the user thinks
  const landing = show => r => (r.result ? show(r.result) : none);
  ask({
    title: `Seek ${targetName(target)}`, verb: 'Seek', danger: true,
    text: 'Replays the messages after a position, or skips those before it. Deliveries under way are voided.',
    fields: () => h('div.fields',
      field('Position', h('input', { name: 'to', value: 'time:-10m', required: true, autocapitalize: 'off' }),
        'oldest, newest, time:-2h or time:2026-01-02T15:04:05Z; on one node also seq:N or id:HEX'),
      field('Nodes', select({ name: 'node' }, [['', 'All nodes'], ...nodes.map(node => [node])]))),
    async preview({ to, node }) {
      const reply = await call('POST', '/seek', { ...target, to, node, preview: true });
      resolved = reply.to;
      return forecast(reply.results, [
        ['Unfinished', landing(l => count(l.unfinished)), 'number'],
        ['Afterwards', landing(l => (l.at_most === null ? 'Unknown' : `${l.at_most ? 'up to ' : ''}${count(l.at_most)}`)), 'number'],
        ['Starts at', r => r.error ?? landing(l => (l.timestamp ? moment(l.timestamp) : 'The next message'))(r), 'prose'],
      ], lacks);
    },
    run: async ({ node }) => outcomes(await call('POST', '/seek', { ...target, to: resolved, node }),
      r => `Now at ${r.position}. To undo it, seek this node to ${r.previous}.`, node ? [] : lacks),
  });
}

export function kick(target, node, client) {
  ask({
    title: `Kick ${client}`, verb: 'Kick', danger: true,
    text: `Its connection to ${node} is closed, and the messages that it holds are requeued without using up an attempt.`,
    run: async () => outcomes(await call('POST', '/kick', { ...target, node, client }), r => `${plural(r.requeued ?? 0, 'message')} requeued`),
  });
}

// redrive returns or discards the given dead letters, or without any, all of them.
export function redrive(target, { messages, discard, lacks }) {
  const verb = discard ? 'Discard' : 'Redrive';
  const nodes = Map.groupBy(messages ?? [], m => m.node);
  ask({
    title: `${verb} ${messages ? plural(messages.length, 'dead letter') : 'all dead letters'}`, verb, danger: discard,
    text: discard ? `Dead letters of ${targetName(target)} are dropped for good.`
      : `Dead letters go back to ${targetName(target)} alone, and their attempts start again.`,
    preview: messages && (async () => forecast([...nodes].map(([node, list]) => ({ node, list })), [['Messages', r => count(r.list.length), 'number']])),
    run: async () => outcomes(
      await call('POST', '/redrive', { ...target, discard, all: !messages, messages: messages?.map(({ node, id }) => ({ node, id })) }),
      r => (discard ? `${count(r.discarded ?? 0)} discarded` : `${count(r.redriven ?? 0)} redriven`), messages ? [] : lacks),
  });
}

export function tombstone(topic, node) {
  ask({
    title: `Remove ${topic} from ${node}`, verb: 'Remove', danger: true,
    text: 'The topic is hidden from consumers on this node (a tombstone), and then deleted there with its messages.',
    preview: async () => forecast((await get(targetPath({ topic }))).nodes.filter(t => t.node === node), topicColumns),
    run: async () => outcomes(await call('DELETE', nodePath(node), { topic })),
  });
}

// forget deletes a name that lookupds know and no node has.
export function forget(target) {
  ask({
    title: `Delete ${targetName(target)}`, verb: 'Delete', danger: true,
    text: 'No node has it, so only the name is deleted.',
    run: async () => outcomes(await call('DELETE', targetPath(target))),
  });
}

export function create(topic = '') {
  ask({
    title: topic ? `New channel of ${topic}` : 'New topic or channel', verb: 'Create',
    text: 'A channel that is made ahead of its consumers collects messages for them from the start.',
    fields: () => h('div.fields',
      field('Topic', h('input', { name: 'topic', value: topic, required: true, autocapitalize: 'off' })),
      field(topic ? 'Channel' : 'Channel (optional)', h('input', { name: 'channel', required: Boolean(topic), autocapitalize: 'off' }))),
    run: async values => outcomes(await call('POST', '/topics', values)),
  });
}
