// Every topic, with its channels below it.
import { get } from '../api.js';
import { age, bytes, count, drain, none, rate } from '../format.js';
import { targetName } from '../paths.js';
import { create } from '../parts/actions.js';
import { action, card, heading, nameFilter, table } from '../parts/blocks.js';
import { channelsOf, lacking, ofChannel, topicRow, total, treeColumn } from '../parts/figures.js';

const columns = [
  treeColumn,
  ['Backlog', r => total(r.backlog, r), 'number'],
  ['In', r => rate(r.in_rate), 'number minor'],
  ['Out', r => rate(r.out_rate), 'number minor'],
  ['Oldest', ofChannel(c => age(c.oldest_age)), 'number minor'],
  ['Consumers', ofChannel(c => count(c.client_count)), 'number minor'],
  ['Time to drain', ofChannel(c => drain(c, c.depth)), 'number minor'],
  ['On disk', r => !r.target.channel && (r.disk_bytes ? bytes(r.disk_bytes) : none), 'number minor'],
];

export function topicsPage() {
  const filter = nameFilter();
  const matches = row => filter.matches(targetName(row.target));
  const rowsOf = t => {
    const topic = topicRow(t);
    const channels = channelsOf(t).filter(matches);
    return matches(topic) || channels.length ? [topic, ...channels] : [];
  };
  const view = live => [
    heading({
      title: 'Topics',
      actions: [
        filter.input,
        action('New topic', () => create(), { class: 'primary' }),
      ],
    }),
    lacking(live.total),
    card({}, table({
      label: 'Topics', columns, rows: live.topics.flatMap(rowsOf), key: r => targetName(r.target),
      otherwise: filter.otherwise('No node has a topic yet. One appears with its first message.'),
    })),
  ];
  return { title: 'Topics', load: () => get('/live'), view };
}
