// One big number, for a screen on the wall.
import { get } from '../api.js';
import { h } from '../dom.js';
import { rate, sum } from '../format.js';
import { heading } from '../parts/blocks.js';
import { lacking, total } from '../parts/figures.js';

function view(live) {
  const channels = live.topics.flatMap(t => t.channels);
  return [
    heading({ title: 'Counter' }),
    lacking(live.total),
    h('p.card.odometer',
      h('strong', total(sum(channels, c => c.message_count), live.total)),
      h('span.muted', `messages have reached a channel since the nodes started, now at ${rate(sum(channels, c => c.in_rate))}`)),
  ];
}

export const counterPage = () => ({ title: 'Counter', load: () => get('/live'), view });
