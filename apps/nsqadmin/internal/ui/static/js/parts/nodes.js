// How a node's state is put into words.
import { session } from '../api.js';
import { badge } from './blocks.js';

const GOSSIP = { alive: 'Alive', syncing: 'Syncing', left: 'Left', lost: 'Lost' };

export const version = n => (n.millrace_version ? `Millrace ${n.millrace_version}` : n.version ? `NSQ ${n.version}` : 'Unknown');
export const gossip = n => GOSSIP[n.gossip] ?? 'Not gossiping';

// status names a node's worst problem, if it has any.
export function status(n, problems) {
  if (n.error) return badge('Missing', 'critical');
  const worst = problems.find(p => p.node === n.node && p.severity !== 'notice');
  return [worst && badge(worst.title, worst.severity), n.draining ? badge('Draining', 'notice') : !worst && badge('Healthy', 'good')];
}

const compare = new Intl.Collator('en', { numeric: true }).compare;

// outdated marks a node if another runs a later release of the same program.
export const outdated = (n, nodes) => !n.error && nodes.some(other =>
  compare(other.version, n.version) > 0 || (n.millrace_version && compare(other.millrace_version, n.millrace_version) > 0),
) && badge('Outdated', 'warning');

// unlisted marks a node that the lookupds do not each list exactly once.
export function unlisted(n) {
  const listings = n.remote_addresses?.length ?? 0;
  const expected = session.lookupds?.length ?? 0;
  return !n.error && listings !== expected && badge(`${listings} listings on ${expected} lookupds`, 'warning');
}
