// Package cluster keeps every daemon's copy of one shared view: which nodes
// exist, which topics and channels they hold, and which policies are set.
//
// Membership and failure detection are memberlist's. On top of it the view has
// two parts.
//
// A record belongs to one member, which alone changes it, numbering each
// change. It describes the member, the topics and channels that it holds, and
// the nodes registered with it over NSQ's V1 protocol. It is dropped when its
// member dies.
//
// An entry belongs to nobody and outlives its writer: a name, a purge, a
// tombstone or a policy. Of two entries for one key the one with the later
// stamp wins.
//
// Invariants:
//
//   - Members that have seen the same entries hold the same entries, in
//     whatever order they saw them.
//   - Packets are only hints. Whatever they lose is found by comparing digests
//     and fetched over TCP.
//   - Whoever gives up a channel marks its name deleted, and whoever still
//     holds it writes it again. So the last word on a channel that nobody
//     holds is always a deletion.
//   - Losing a member deletes no entry.
//   - Nothing is taken from a member of another cluster, as told by lineage.
//   - Policies are called current on evidence, never because time has passed.
//
// With gossip off a [Member] opens no socket and is a whole cluster by itself.
package cluster
