// The first page: what is wrong, and then how the cluster is doing.
import { get } from '../api.js';
import { h } from '../dom.js';
import { count, drain, plural, rate, sum } from '../format.js';
import { base, targetName } from '../paths.js';
import { banner, card, heading, tiles } from '../parts/blocks.js';
import { charts } from '../parts/charts.js';
import { channelTable, channelsOf, lacking, problemList, total } from '../parts/figures.js';

const DEEPEST = 8; // channels to list

function view(live) {
  const topics = live.topics.filter(t => !t.dead);
  const channels = topics.flatMap(channelsOf).sort((a, b) => b.backlog - a.backlog);
  const up = live.nodes.filter(n => !n.error).length;
  const missing = live.nodes.length - up;
  const healthy = live.problems.every(p => p.severity === 'notice');
  return [
    heading({ title: 'Overview', note: [plural(topics.length, 'topic'), plural(channels.length, 'channel'), plural(sum(channels, c => c.client_count), 'consumer')].join(' · ') }),
    healthy && banner('good', 'No problems.', 'Every node answers, and no message is stuck.'),
    live.problems.length > 0 && card({ title: healthy ? 'Worth knowing' : 'Needs attention' }, problemList(live.problems)),
    lacking(live.total),
    tiles(
      ['Nodes', `${count(up)} of ${count(live.nodes.length)}`, missing ? `${count(missing)} missing` : 'answering', missing > 0 && 'critical'],
      ['In', rate(live.total.in_rate), 'published'],
      ['Out', rate(live.total.out_rate), 'finished, over all channels'],
      ['Backlog', total(live.total.backlog, live.total), 'unfinished messages'],
      ['Time to drain', drain(live.total, sum([...topics, ...channels], t => t.depth)), 'of the slowest channel']),
    charts(live.history, live.total),
    card({ title: 'Deepest channels', tools: h('a', { href: `${base}/topics` }, 'All topics') },
      channelTable(channels.slice(0, DEEPEST), targetName, 'There are no channels yet. One appears when a consumer subscribes.')),
  ];
}

export const overviewPage = () => ({ title: 'Overview', load: () => get('/live'), view });
