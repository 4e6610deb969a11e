// How a node's state is put into words.
import { session } from '../api.js';
import { badge } from './blocks.js';

const GOSSIP = { alive: 'Alive', syncing: 'Syncing', left: 'Left', lost: 'Lost' };

export const version = n => (n.millrace_version ? `Millrace ${n.millrace_version}` : n.version ? `NSQ ${n.version}` : 'Unknown');
export const gossip = n => GOSSIP[n.gossip] ?? 'Not gossiping';

export function status(n) {
  if (n.error) return badge('Missing', 'critical');
  if (n.draining) return badge('Draining', 'notice');
  return n.health === 'OK' ? badge('Healthy', 'good') : badge('Unhealthy', 'critical');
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
