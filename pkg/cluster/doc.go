// Package cluster keeps every daemon's copy of one shared view: which nodes
// exist, which topics and channels they hold, and which policies are set.
//
// It is not a public API, except for [Gossip], which the options of nsqd and
// lookupd hold.
//
// The work is split three ways:
//
//   - internal/view is the state and the rules for merging it, with no I/O.
//   - internal/stream carries byte streams and calls between members.
//   - This package finds members with memberlist, keeps their views in sync,
//     saves the view, and serves it over HTTP.
//
// Each member owns a numbered record of what it holds, and sends each change to
// every member over UDP. A large change, or a gap in the numbers, is fetched over
// a stream. Each second a member also sends a digest of its view to a random
// peer, which fetches whatever differs. Names, tombstones and policies are
// last-writer-wins entries under a hybrid logical clock: whoever deletes a
// channel marks its name deleted, and whoever still holds it writes it again.
// nsqd saves a policy before it is acknowledged, and names soon after.
//
// Invariants:
//
//   - Packets are only hints. Whatever they lose is found by comparing digests
//     and fetched over a stream.
//   - Nothing is taken from a member of another cluster, as told by lineage.
//   - Policies are called current on evidence, never because time has passed.
//   - What a publish calls (Add, Remove, Withdraw, Channels, HasLookupd, Hosts,
//     PoliciesKnown and Current) does not queue behind readers of the view.
//
// With gossip off a [Member] opens no socket and is a whole cluster by itself.
package cluster
