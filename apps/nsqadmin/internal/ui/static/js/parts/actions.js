// The changes that can be made to topics and channels.
import { call } from '../api.js';
import { h } from '../dom.js';
import { plural } from '../format.js';
import { targetName } from '../paths.js';
import { action, field, select } from './blocks.js';
import { ask, outcomes } from './dialog.js';
import { askPlanned } from './plan.js';

const verbs = {
  pause: { verb: 'Pause' },
  unpause: { verb: 'Resume' },
  empty: { verb: 'Empty', danger: true },
  delete: { verb: 'Delete', danger: true },
};

const confirm = (name, target) => askPlanned(name, () => target, { title: `${verbs[name].verb} ${targetName(target)}`, ...verbs[name] });

// targetActions are the buttons of a topic or channel, given its figures. One that is
// paused on some nodes only can go either way.
export function targetActions(target, { paused }, parts = []) {
  const states = target.channel ? parts.flatMap(t => t.channels).filter(c => c.channel_name === target.channel) : parts;
  const names = [(!paused || states.some(s => !s.paused)) && 'pause', (paused || states.some(s => s.paused)) && 'unpause', 'empty', 'delete'];
  return names.filter(Boolean).map((name, i) =>
    action(verbs[name].verb, () => confirm(name, target), { key: verbs[name].danger ? name : i, class: verbs[name].danger && 'danger' }));
}

// forget deletes a name that lookupds know. Its preview shows any node that has got the topic since.
export const forget = target => confirm('delete', target);

export function seek(target, nodes) {
  askPlanned('seek', values => ({ ...target, ...values }), {
    title: `Seek ${targetName(target)}`, verb: 'Seek', danger: true,
    text: 'Replays the messages after a position, or skips those before it.',
    fields: () => h('div.fields',
      field('Position', h('input', { name: 'position', value: 'time:-10m', required: true, autocapitalize: 'off' }),
        'oldest, newest, time:-2h or time:2026-01-02T15:04:05Z; on one node also seq:N or id:HEX'),
      field('Nodes', select({ name: 'node' }, [['', 'All nodes'], ...nodes.map(node => [node])]))),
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
export function redrive(target, { messages, discard }) {
  const verb = discard ? 'Discard' : 'Redrive';
  askPlanned(verb.toLowerCase(), () => ({ ...target, ids: messages?.map(m => m.id) }), {
    title: `${verb} ${messages ? plural(messages.length, 'dead letter') : 'all dead letters'}`, verb, danger: discard,
  });
}

export function tombstone(topic, node) {
  askPlanned('tombstone', () => ({ topic, node }), {
    title: `Remove ${topic} from ${node}`, verb: 'Remove', danger: true,
    text: 'The topic is hidden from consumers on this node (a tombstone), and then deleted there.',
  });
}

export function create(topic = '') {
  askPlanned('create', values => values, {
    title: topic ? `New channel of ${topic}` : 'New topic or channel', verb: 'Create',
    text: 'A channel that is made ahead of its consumers collects messages for them from the start.',
    fields: () => h('div.fields',
      field('Topic', h('input', { name: 'topic', value: topic, required: true, autocapitalize: 'off' })),
      field(topic ? 'Channel' : 'Channel (optional)', h('input', { name: 'channel', required: Boolean(topic), autofocus: Boolean(topic), autocapitalize: 'off' }))),
  });
}
