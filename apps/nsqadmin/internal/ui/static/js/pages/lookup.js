// The lookup daemons, and the names that they know but no node has.
import { attempt, get, session } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { targetName } from '../paths.js';
import { create, forget } from '../parts/actions.js';
import { action, badge, banner, card, heading, table } from '../parts/blocks.js';

async function load() {
  const [live, inactive, current] = await Promise.all([get('/live'), attempt('/topics', { inactive: 'true' }), get('/session')]);
  Object.assign(session, current); // /config can change the lookupds
  return { live, inactive };
}

function view({ live, inactive }) {
  const down = address => live.problems.some(p => p.kind === 'lookupd_missing' && p.detail.startsWith(`${address}: `));
  const listed = address => live.nodes.filter(n => n.remote_addresses?.some(r => r.startsWith(`${address}/`))).length;
  const names = Object.entries(inactive.topics ?? {}).flatMap(([topic, channels]) => [{ topic }, ...channels.map(channel => ({ topic, channel }))]);
  return [
    heading({ title: 'Lookup', actions: action('New topic', () => create(), { class: 'primary' }) }),
    card({ title: 'Lookup daemons' }, table({
      label: 'Lookup daemons', rows: session.lookupds, key: address => address,
      otherwise: 'There are none: nsqadmin was given a fixed list of nodes.',
      columns: [
        ['Address', address => h('strong', address)],
        ['Status', address => (down(address) ? badge('Missing', 'critical') : badge('Answering', 'good'))],
        ['Nodes listed', address => count(listed(address)), 'number'],
      ],
    })),
    card({ title: 'Inactive topics', note: 'Names that no node has. A node that gets such a topic makes these channels at once.' },
      inactive.error ? banner('warning', 'They cannot be shown.', inactive.error) : table({
        label: 'Inactive topics', rows: names, key: targetName, otherwise: 'There are none.',
        columns: [
          ['Topic and channel', t => (t.channel ? h('span.child', t.channel) : h('strong', t.topic))],
          ['', t => action('Delete', () => forget(t), { class: 'danger', 'aria-label': `Delete ${targetName(t)}` }), 'number'],
        ],
      })),
  ];
}

export const lookupPage = () => ({ title: 'Lookup', load, view });
