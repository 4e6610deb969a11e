// Graphite's graphs of a topic or channel, for longer than nsqadmin remembers.
import { session } from '../api.js';
import { h } from '../dom.js';
import { withQuery } from '../paths.js';
import { card } from './blocks.js';

const RANGES = ['1h', '2h', '12h', '24h', '168h'];

export function graphite({ topic, channel }) {
  if (!session.graphite) return null;
  const { url, prefix, counter_format: counter, gauge_format: gauge, interval_seconds: interval } = session.graphite;
  const query = Object.fromEntries(new URLSearchParams(location.search));
  const [, amount, unit] = /^(\d+)([smh])$/.exec(query.t) ?? ['', '2', 'h'];
  const key = `${prefix.replaceAll('%s', '*').replace(/([^.])$/, '$1.')}topic.${topic}.${channel ? `channel.${channel}.` : ''}`;
  const series = (format, name) => `sumSeries(${format.replace('%s', key + name)})`;
  const ranges = RANGES.map(t => h('a', { href: withQuery(location.pathname, { ...query, t }) }, t));
  const graph = (title, target) => card({ title, note: `From Graphite, over ${amount}${unit}`, tools: ranges }, h('img.graph', {
    alt: title,
    src: withQuery(url, {
      target, from: `-${amount}${unit === 'm' ? 'min' : unit}`, width: 800, height: 240, hideLegend: 'true', bgcolor: 'ffffff', fgcolor: '586675',
      yMin: '0', _: Math.floor(Date.now() / 1000 / interval), // a new address for each of statsd's intervals
    }),
  }));
  return h('div.columns',
    graph('Rate', `scale(${series(counter, 'message_count')},${1 / interval})`),
    graph('Depth', series(gauge, 'depth')));
}
