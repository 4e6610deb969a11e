// Package op defines every durable change of a topic as a value.
//
// Invariant: an op is an effect, not a command. Whoever makes one has already
// read the clock and the policies and has chosen its sequences and ids, so
// every store that applies the same ops in the same order holds the same.
// That is also so if a store, after a crash, applies them again from any point
// before which all were durable.
package op

import (
	"iter"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// An Op is one of this package's types. The topic that it changes is named beside it.
type Op interface{ isOp() }

// A Publish is an op that a producer waits for. Many may be under way at once.
type Publish interface {
	Op
	// Size returns about how many bytes it takes on disk.
	Size() int64
}

// RecordOverhead is what a record is taken to cost beside its tags and bodies.
const RecordOverhead = 64

// EntrySize returns about how many bytes an entry takes on disk.
func EntrySize(e *diskqueue.Entry) int64 {
	return int64(RecordOverhead + len(e.Tags) + len(e.Bodies) + len(e.Body))
}

// CreateTopic makes a topic whose log has the identity Log, unless it exists.
// It replaces one of that name with another identity.
type CreateTopic struct{ Log uint64 }

// DeleteTopic deletes a topic with all that it holds.
type DeleteTopic struct{}

// Append adds messages to a topic's log. One without entries adds none, but
// confirms those before First.
type Append struct {
	// Log is the identity of the log that it is meant for.
	Log uint64
	diskqueue.Batch
	// Seal starts a new segment first.
	Seal bool
	// Release moves the release mark past the messages.
	Release bool
}

// End returns the sequence that follows the messages.
func (o *Append) End() uint64 {
	end := o.First
	for i := range o.Entries {
		end += uint64(o.Entries[i].Count)
	}
	return end
}

// Size implements [Publish].
func (o *Append) Size() (n int64) {
	for i := range o.Entries {
		n += EntrySize(&o.Entries[i])
	}
	return n
}

// Prepare stages messages under a token, for a later Append to commit.
type Prepare struct {
	Token string
	Entry diskqueue.Entry
}

// Size implements [Publish].
func (o Prepare) Size() int64 { return EntrySize(&o.Entry) }

// Abort ends a token, and discards what is staged under it.
type Abort struct {
	Token string
	Time  int64
}

// Size implements [Publish].
func (o Abort) Size() int64 { return int64(RecordOverhead + len(o.Token)) }

// Release raises the release mark.
type Release struct{ Mark uint64 }

// Void takes the unreleased messages in [First, End) out of the topic, and
// raises the release mark past them.
type Void struct{ First, End uint64 }

// SetFlags replaces a topic's flags.
type SetFlags struct{ Flags }

// Flags is what a topic remembers beside its messages and channels.
type Flags struct {
	Paused bool `json:"paused,omitempty"`
	// Dead is set once the topic has been sent a dead letter.
	Dead bool `json:"dead,omitempty"`
	// ProvisionalUntil, unless 0, says that the cluster has yet to name the
	// topic's channels, and until what wall-clock time that is waited for.
	ProvisionalUntil int64 `json:"provisional_until,omitempty"`
	// Expected names the channels that the topic is being made with, so that
	// a start after a crash makes the rest.
	Expected []string `json:"expected,omitempty"`
}

// Snapshot replaces a channel's journal, and makes the channel if need be.
type Snapshot struct {
	Channel string
	Frames  iter.Seq[[]byte]
}

// Progress adds a frame to a channel's journal, which must be Offset bytes
// long. That keeps a frame from being added twice.
type Progress struct {
	Channel string
	Offset  int64
	Frame   []byte
}

// DeleteChannel deletes a channel's journal.
type DeleteChannel struct{ Channel string }

// Seal ends the log's active segment.
type Seal struct{}

// Unseal undoes a Seal that was only for the sake of a Free, if it still can. Where
// segments end changes nothing that a store holds.
type Unseal struct{}

// Free deletes the messages in Seqs, and gives their space back.
type Free struct {
	Seqs *seqset.Set
	// KeepCancels is set while another copy may have freed messages, and not know
	// that they were cancelled. Without it, the store forgets that they were.
	KeepCancels bool
}

// Expire forgets the dedup ids, the staged transactions and the ended tokens
// that date from before these times. No other op makes a ledger forget.
type Expire struct{ IDs, Staged, Ended int64 }

// Compact gives back the space of ended transactions without delay: with All,
// however little that is.
type Compact struct{ All bool }

// Cancel keeps the messages in Seqs from every channel, present or future. With
// Erase it also notes that they must be freed, and a Purge follow.
type Cancel struct {
	Log   uint64
	Seqs  *seqset.Set
	Erase bool
}

// Purge ends the erasing of the messages that have been freed. It removes what
// else may have their bytes: ended transactions, files that damage has set aside,
// and the older records of the volume's own log.
type Purge struct{}

// Barrier changes nothing, and needs no topic. Only a volume's true leader can commit it.
type Barrier struct{}

// Restore adds messages that another store has exported, with no effect on the
// release mark or the ledger. See [diskqueue.Log.Restore].
type Restore struct {
	Log uint64
	diskqueue.Batch
	Seal bool
}

// RestoreMarks empties the ledger, or else adds a frame that another has exported.
type RestoreMarks struct {
	Reset bool
	Frame []byte
}

func (Restore) isOp()       {}
func (RestoreMarks) isOp()  {}
func (CreateTopic) isOp()   {}
func (DeleteTopic) isOp()   {}
func (*Append) isOp()       {}
func (Prepare) isOp()       {}
func (Abort) isOp()         {}
func (Release) isOp()       {}
func (Void) isOp()          {}
func (SetFlags) isOp()      {}
func (Snapshot) isOp()      {}
func (Progress) isOp()      {}
func (DeleteChannel) isOp() {}
func (Seal) isOp()          {}
func (Unseal) isOp()        {}
func (Free) isOp()          {}
func (Expire) isOp()        {}
func (Compact) isOp()       {}
func (Cancel) isOp()        {}
func (Barrier) isOp()       {}
func (Purge) isOp()         {}
