// The lookup daemons, and the names that they know but no node has.
import { attempt, get, session } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { targetName } from '../paths.js';
import { create, forget } from '../parts/actions.js';
import { action, badge, banner, card, heading, nameFilter, table } from '../parts/blocks.js';
import { loadSession } from '../session.js';

async function load() {
  const [live, inactive] = await Promise.all([get('/live'), attempt('/topics', { inactive: 'true' }), loadSession()]); // /config can change the lookupds
  return { live, inactive };
}

function view({ live, inactive }, filter) {
  const down = address => live.problems.some(p => p.kind === 'unreachable' && p.lookupd === address);
  const listed = address => live.nodes.filter(n => n.remote_addresses?.some(r => r.startsWith(`${address}/`))).length;
  const names = Object.entries(inactive.topics ?? {}).flatMap(([topic, all]) => {
    const channels = all.map(channel => ({ topic, channel })).filter(t => filter.matches(targetName(t)));
    return filter.matches(topic) || channels.length ? [{ topic }, ...channels] : [];
  });
  return [
    heading({ title: 'Lookup', actions: action('New topic', () => create(), { class: 'primary' }) }),
    card({ title: 'Lookup daemons' }, table({
      label: 'Lookup daemons', rows: session.lookupds ?? [], key: address => address,
      otherwise: 'There are none: nsqadmin was given a fixed list of nodes.',
      columns: [
        ['Address', address => h('strong', address)],
        ['Status', address => (down(address) ? badge('Missing', 'critical') : badge('Answering', 'good'))],
        ['Nodes listed', address => count(listed(address)), 'number'],
      ],
    })),
    card({ title: 'Inactive topics', note: 'Names that no node has. A node that gets such a topic makes these channels at once.', tools: filter.input },
      inactive.error ? banner('warning', 'They cannot be shown.', inactive.error) : table({
        label: 'Inactive topics', rows: names, key: targetName, otherwise: filter.otherwise('There are none.'),
        columns: [
          ['Topic and channel', t => (t.channel ? h('span.child', t.channel) : h('strong', t.topic))],
          ['', t => action('Delete', () => forget(t), { class: 'danger', 'aria-label': `Delete ${targetName(t)}` }), 'number'],
        ],
      })),
  ];
}

export function lookupPage() {
  const filter = nameFilter();
  return { title: 'Lookup', load, view: data => view(data, filter) };
}
