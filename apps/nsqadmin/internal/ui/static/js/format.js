// Writes numbers and times for people.

export const none = '–';

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const count = n => whole.format(n);
export const compact = n => brief.format(n);
export const rate = n => `${n > 0 && n < 10 ? n.toFixed(1) : count(n)}/s`;
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const sum = (list, of) => list.reduce((total, item) => total + of(item), 0);

export function bytes(n) {
  if (n < 0) return none;
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.floor(Math.log2(n || 1) / 10), units.length - 1);
  const scaled = n / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 0.001) return seconds > 0 ? `${Math.round(seconds * 1e6)} µs` : '0 s';
  if (seconds < 1) return `${Math.round(seconds * 1e3)} ms`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

// The API gives durations and Unix times in nanoseconds.
export const age = ns => (ns ? duration(ns / 1e9) : none);
export const since = ns => duration(Math.max(0, Date.now() / 1e3 - ns / 1e9));
export const until = ns => duration(Math.max(0, ns / 1e9 - Date.now() / 1e3));

// moment writes a local time in RFC 3339, so that it can be used as a position.
export function moment(ns) {
  const east = -new Date(ns / 1e6).getTimezoneOffset();
  const written = ms => new Date(ms).toISOString();
  const zone = east ? (east > 0 ? '+' : '-') + written(Math.abs(east) * 6e4).slice(11, 16) : 'Z';
  return written(ns / 1e6 + east * 6e4).slice(0, 19) + zone;
}

// drain says when a backlog will be gone, given how much of it is waiting.
export function drain(trend, waiting) {
  if (trend.topic_paused) return 'Topic paused';
  if (trend.paused && trend.paused_nodes === trend.node_count) return 'Paused';
  if (!waiting) return 'Caught up';
  if (trend.drain_seconds) return duration(trend.drain_seconds);
  return trend.in_rate > trend.out_rate ? 'Growing' : 'Not draining';
}
