// Every policy.
import { attempt } from '../api.js';
import { h } from '../dom.js';
import { targetName } from '../paths.js';
import { action, card, heading, table } from '../parts/blocks.js';
import { written } from '../parts/policy-fields.js';
import { caveats, deletePolicy, editPolicy } from '../parts/policy.js';

const columns = [
  ['Applies to', p => h('code.pattern', targetName(p)), 'prose'],
  ['Kind', p => (p.channel ? 'Channels' : 'Topics'), 'minor'],
  ['Fields', p => Object.entries(p.fields).map(([name, value]) => h('div', h('code', h('span.muted', `${name} = `), written(name, value)))), 'prose details'],
];

const buttons = p => h('div.row',
  action('Edit', () => editPolicy(p), { needs: 'policy', 'aria-label': `Edit ${targetName(p)}` }),
  action('Delete', () => deletePolicy(p), { needs: 'policy', class: 'danger', 'aria-label': `Delete ${targetName(p)}` }));

const view = reply => [
  heading({
    title: 'Policies',
    note: 'Settings for topics and channels, by name or pattern. The Policy tab of each shows the values that apply to it.',
    actions: !reply.error && ['topic', 'channel'].map(kind => action(`New ${kind} policy`, () => editPolicy({}, kind), { needs: 'policy' })),
  }),
  caveats(reply),
  reply.policies && card({}, table({
    label: 'Policies', rows: reply.policies, key: targetName, columns: [...columns, ['', buttons, 'number']],
    otherwise: 'There are no policies, so everything behaves as in NSQ.',
  })),
  reply.local?.length > 0 && card({ title: `In the config file of ${reply.node}`, note: 'These apply on that node only, below the policies above.' },
    table({ label: 'Local policies', rows: reply.local, key: targetName, columns })),
];

export const policiesPage = () => ({ title: 'Policies', load: () => attempt('/policy'), view });
