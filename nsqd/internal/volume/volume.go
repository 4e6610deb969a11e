// Package volume commits ops: it has a store apply each topic's in order, and
// says when they are durable. [Local] is the volume of one copy that every node
// has. Package replica has those of three.
//
// Invariant: when a publish is reported durable, so are all that were proposed
// for its topic's log before it, but for those that were refused.
package volume

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

var (
	// ErrInDoubt means that a publish may or may not have been stored.
	ErrInDoubt = errors.New("the message may or may not have been stored")
	// ErrNoLeader means that this node does not lead a volume of three copies.
	ErrNoLeader = errors.New("this node does not lead the volume")
)

// A Volume is a folder of topics that are changed by ops. It is safe for
// concurrent use. Once it can commit no more, its errors are [store.ErrClosed].
type Volume interface {
	// Lanes returns the lanes of the volume's topics, sorted by name.
	Lanes() []Lane
	// Lane returns the lane of a topic, if that exists.
	Lane(topic string) (Lane, bool)
	// CreateTopic makes a topic that the volume lacks. Its first sync makes it durable.
	CreateTopic(topic string, o op.CreateTopic) (Lane, error)
	// DeleteTopic durably deletes a topic, and closes its lane. After an error the
	// topic may still be there, in a new lane.
	DeleteTopic(topic string) error

	// Room returns disk.ErrFull if n more bytes would leave too little free on
	// the disks of other copies. It does no I/O.
	Room(n int64) error
	// AwaitRoom is Room, once those copies have had time to tell of what was
	// just freed.
	AwaitRoom(n int64) error
	// AwaitPurge returns once each [op.Purge] that has been applied has done its
	// work on this node. That may wait for other copies.
	AwaitPurge() error
}

// A Lane is the way by which one topic's ops reach the store.
type Lane interface {
	// Topic returns what the lane's ops have made, for reading.
	Topic() *store.Topic
	// Ended returns [ErrNoLeader] once another copy is to serve the topic, and else
	// nil. A damaged copy's lanes end before any reader misses a message.
	Ended() error

	// Propose queues a publish behind those proposed before. It does no I/O, so
	// a lock may be held. The caller must go on to call Write, and then Wait.
	Propose(o op.Publish, d Durability) Proposal
	// UnwrittenBytes returns the size of the proposals that the store has yet to get.
	UnwrittenBytes() int64
	// Sync makes the topic, and every publish written to it, durable.
	Sync() error

	// Apply carries out an op that is not a publish. Package store says which
	// are surely durable when it returns; the others soon are.
	Apply(o op.Op) error
	// SyncJournal makes the Progress of a channel durable.
	SyncJournal(channel string) error
	// RepairWith has j run soon after any failure in the background. A channel's
	// journal may then need a snapshot, which only its owner can make.
	RepairWith(j *job.Job)
}

// A Proposal is a publish on its way.
type Proposal interface {
	// Write returns once the op's memory is the caller's again. Unless an error
	// is [ErrInDoubt], nothing of the publish has been stored.
	Write() error
	// Waits reports, after Write, whether Wait has anything to wait for.
	Waits() bool
	// Wait returns once the publish is done, and readers of the store can see it.
	// It may be called by many, and at any time after Propose.
	Wait() error
}

// A Durability says when a publish counts as done, at the earliest.
type Durability uint8

const (
	// Synced is once an Append is on disk, in whichever file.
	Synced Durability = iota
	// TopicSynced is once its topic's own logs are on disk. Transactions need it.
	TopicSynced
	// Written is once the operating system has it.
	Written
)
