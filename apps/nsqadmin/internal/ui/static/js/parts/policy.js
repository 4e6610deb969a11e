// Shows and edits policies.
import { attempt } from '../api.js';
import { h } from '../dom.js';
import { none } from '../format.js';
import { targetKind, targetName } from '../paths.js';
import { action, banner, card, field, partial, select, table } from './blocks.js';
import { askPlanned } from './plan.js';
import { policyFields, written } from './policy-fields.js';

// editPolicy edits a rule, or makes one if it has no topic yet. Only the fields
// that were changed are sent, so those that others set meanwhile are kept.
export function editPolicy(rule, kind = targetKind(rule)) {
  const fields = Object.entries(policyFields[kind]);
  const before = name => written(name, rule.fields?.[name]);
  const pattern = (name, label) => field(label, h('input', { name, required: true, autocapitalize: 'off' }), 'A name, or a pattern with *');
  const control = (name, { options, example }) => (options
    ? select({ name, value: before(name) }, [['', 'Not set'], ...options.map(option => [option])])
    : h('input', { name, value: before(name), placeholder: `Not set; for example ${example}`, autocapitalize: 'off' }));
  const request = values => {
    const typed = Object.fromEntries(fields.map(([name]) => [name, values[name]]).filter(([name, text]) => text !== before(name)));
    if (!Object.keys(typed).length) throw new Error('No field was changed.');
    const { topic, channel } = rule.topic ? rule : values;
    return { topic, channel, typed, exists: Boolean(rule.fields) };
  };
  askPlanned('set_policy', request, {
    title: rule.topic ? `Policy for ${targetName(rule)}` : `New ${kind} policy`, verb: 'Save',
    text: 'A field that is not set comes from a broader policy, or has its default.',
    fields: () => [
      !rule.topic && h('div.fields', pattern('topic', 'Topic'), kind === 'channel' && pattern('channel', 'Channel')),
      h('div.fields', fields.map(([name, spec]) => field(name, control(name, spec), spec.hint))),
    ],
  });
}

export function deletePolicy({ topic, channel }) {
  askPlanned('delete_policy', () => ({ topic, channel, exists: true }), {
    title: `Delete the policy for ${targetName({ topic, channel })}`, verb: 'Delete', danger: true,
    text: 'Its fields will come from broader policies, or have their defaults.',
  });
}

// caveats says what a reply from /api/policy does not cover.
export const caveats = reply => (reply.error ? banner('notice', 'Policies are not available.', reply.error) : [
  partial(reply),
  reply.differing.length > 0 && banner('warning', 'Nodes differ.', `This is what ${reply.node} has; not so ${reply.differing.join(', ')}.`),
]);

function origin(value) {
  if (value.source === 'default') return h('span.muted', 'Default');
  return [value.source === 'local' ? 'Config file, for ' : 'Policy for ', h('code.pattern', targetName(value))];
}

// Effective shows the values that apply to a topic or channel, and their origins.
export class Effective {
  constructor(target) {
    this.target = target;
  }

  load() {
    return attempt('/policy', this.target);
  }

  view(reply) {
    if (reply.error) return caveats(reply);
    const { topic, channel } = this.target;
    const own = reply.policies.find(p => p.topic === topic && p.channel === channel) ?? this.target;
    const known = policyFields[targetKind(this.target)];
    const rows = Object.keys({ ...known, ...reply.effective }).filter(name => reply.effective[name]).map(name => ({ name, ...reply.effective[name] }));
    return card({ title: 'Policy', note: 'For each field, the most specific policy wins.', tools: action('Edit policy', () => editPolicy(own), { needs: 'policy', class: 'primary' }) },
      caveats(reply),
      table({
        label: 'Effective policy', rows, key: v => v.name,
        columns: [
          ['Field', v => h('code', v.name)],
          ['Value', v => h(v.source === 'default' ? 'span.muted' : 'strong', written(v.name, v.value) || none), 'prose'],
          ['Comes from', origin, 'prose'],
          ['Meaning', v => h('span.muted', known[v.name]?.hint), 'minor'],
        ],
      }));
  }
}
