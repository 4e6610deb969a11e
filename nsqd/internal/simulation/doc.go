// Package simulation holds tests only. They run a whole broker through one
// script, in fake time and on a file system that fails on demand, and check the
// promises of docs/durability.md after each of these:
//
//   - a power cut or a kill at a file operation;
//   - EIO, ENOSPC or EMFILE at a file operation, once or for some seconds;
//   - a flipped bit in a file, or the file zeroed, cut short or removed.
//
// Another has many producers publish to many topics at once, so that the shared
// write-ahead log is used, and cuts the power again while that is replayed.
//
// Two more run a broker at a scale where only fake time gives exact answers.
//
// The files named cluster run three to five whole nodes on a network in memory,
// with replicated topics, and check the promises of docs/replication.md. The
// network delays, resets and partitions. A seed cuts the power of one node or
// all, fills disks, and kills at a file operation or during a change of members.
// While the volumes are whole it may also wipe a disk, restore an old image of
// one, or flip bits. Two tests see the checks fail: with followers whose fsync
// lies, and with a leader that answers before the commit.
//
// By default the first try an even sample of the operations and offsets. With
// MILLRACE_EXHAUSTIVE=1 they try every operation, and many more offsets.
package simulation
