// Draws the recent past of a backlog.
import { h } from '../dom.js';
import { compact, count, duration, rate } from '../format.js';
import { card } from './blocks.js';

const WIDTH = 600;
const HEIGHT = 130;
const MIN_SPAN = 60; // seconds
const SMOOTHING = 3; // a rate is taken over this many intervals

// ceiling returns a round number, with a round half, of at least n.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 2)));
  return unit * [1, 2, 3, 4, 6, 8, 10].find(step => step * unit >= Math.max(n, 2));
}

function chart(title, history, series) {
  const all = series.flatMap(s => s.points);
  const end = history.at(-1)?.t ?? 0;
  const span = Math.max(MIN_SPAN, (end - (history[0]?.t ?? 0)) / 1000);
  const top = ceiling(Math.max(0, ...all.map(p => p.value)));
  const x = p => Math.max(0, WIDTH * (1 - (end - p.t) / (span * 1000))).toFixed(1);
  const y = p => (HEIGHT * (1 - p.value / top)).toFixed(1);
  const draw = ({ points, colour }) => {
    const line = `M${points.map(p => `${x(p)} ${y(p)}`).join('L')}`;
    return points.length > 1 && h('g', { class: colour },
      h('path.area', { d: `${line}V${HEIGHT}H${x(points[0])}Z` }), h('path.line', { d: line }));
  };
  return card({ title, tools: series.map(s => h('span.legend', { class: s.colour }, s.legend)) },
    h('figure.chart', { role: 'img', 'aria-label': `${title} over the last ${duration(span)}` },
      h('div.y', [top, top / 2, 0].map(n => h('span', compact(n)))),
      h('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none' },
        h('path.grid', { d: [0, HEIGHT / 2, HEIGHT].map(at => `M0 ${at}H${WIDTH}`).join('') }), series.map(draw)),
      h('div.x', h('span', `${duration(span)} ago`), h('span', 'now'))));
}

// rates turns one of the history's counters into messages per second.
const rates = (history, counter) => history.slice(1).map((p, i) => {
  const from = history[Math.max(0, i + 1 - SMOOTHING)];
  return { t: p.t, value: (1000 * (p[counter] - from[counter])) / (p.t - from.t) };
});

export const charts = (history, trend) => h('div.columns',
  chart('Messages per second', history, [
    { colour: 'series-1', legend: `In ${rate(trend.in_rate)}`, points: rates(history, 'in') },
    { colour: 'series-2', legend: `Out ${rate(trend.out_rate)}`, points: rates(history, 'out') },
  ]),
  chart('Backlog', history, [
    { colour: 'series-3', legend: `Unfinished ${count(trend.backlog)}`, points: history.map(p => ({ t: p.t, value: p.backlog })) },
  ]));
