package broker

import (
	"bytes"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

// MaxBatchBytes ends a read, peek, pull or move: the message that passes it is the last.
const MaxBatchBytes = 8 << 20

// Fits is asked before each message of a read, peek or pull is copied, with its
// size in bytes. The first that does not fit ends the batch. A nil Fits takes all.
type Fits func(size int) bool

// Refuses reports whether m does not fit.
func (f Fits) Refuses(m *Message) bool { return f != nil && !f(m.Size()) }

// OneBatch returns a Fits by which several reads make one batch: it ends at
// [MaxBatchBytes], and for good once f has refused.
func (f Fits) OneBatch() Fits {
	bytes := 0
	return func(size int) bool {
		if bytes >= MaxBatchBytes || f != nil && !f(size) {
			bytes = MaxBatchBytes
			return false
		}
		bytes += size
		return true
	}
}

// A Message is one message as a reader sees it.
type Message struct {
	ID  protocol.ID
	Seq uint64
	// Timestamp is when it was first published, in Unix nanoseconds.
	Timestamp int64
	Attempts  uint16
	Body      []byte
	// Tags is the encoding of [Message.Meta].
	Tags []byte
}

// Clone returns a copy that outlives the reader's buffer.
func (m *Message) Clone() Message {
	c := *m
	c.Body, c.Tags = bytes.Clone(m.Body), bytes.Clone(m.Tags)
	return c
}

// Size returns the bytes that a copy takes.
func (m *Message) Size() int { return len(m.Body) + len(m.Tags) }

// Meta decodes the message's tags. Those that don't decode have been refused
// by the intake, so here they count as none.
func (m *Message) Meta() meta.Meta {
	tags, _ := meta.Decode(m.Tags)
	return tags
}

// Metadata returns the message's sequence, keys, headers and priority.
func (m *Message) Metadata() protocol.Metadata {
	tags := m.Meta()
	return protocol.Metadata{Seq: m.Seq, Keys: tags.Keys, Headers: tags.Headers, Priority: tags.Priority}
}

// State is where an unfinished message stands.
type State = queue.State

// The states that a peek can list.
const (
	Ready    = queue.Ready
	InFlight = queue.InFlight
	Deferred = queue.Deferred
)

// Peeked is an unfinished message.
type Peeked struct {
	Message
	// Holder is the remote address of whoever has it in flight.
	Holder string
	// Until is its deadline or due time, if it has one.
	Until time.Time
}

// Trimmed is the outcome of a trim.
type Trimmed struct {
	// First is the oldest sequence that is left.
	First      uint64
	FreedBytes int64
	// Dropped counts unfinished messages, once for each channel that had them.
	Dropped int
}
