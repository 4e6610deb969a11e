// Package fill makes one node's store like another's, over a stream of frames,
// while that one goes on changing. It serves the copies of a replicated volume,
// and the handover of a volume of one copy.
//
// The receiver says what it holds, and is sent only what it lacks, as ops. So a
// fill that is cut short goes on from where it was.
package fill

import (
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

// The kinds of a fill's frames. Its stream may carry others before and after.
const (
	frameHolding = 'g' // JSON
	frameOps     = 'o'
	frameEnd     = 'e' // JSON
)

// A receiver syncs what it has been sent every syncBytes, to go on from there.
// More at once would hold up the fsyncs of publishes.
const syncBytes = 16 << 20

// A holding is what a store has of one topic, on the wire. One without a topic ends the list.
type holding struct {
	Topic    string   `json:"topic,omitempty"`
	Log      uint64   `json:"log,omitempty"`
	Seqs     []byte   `json:"seqs,omitempty"`
	Channels []string `json:"channels,omitempty"`
}

func sendHoldings(s *framing.Stream, into Target) error {
	for _, t := range into.Store.Topics() {
		h := t.Holding()
		if into.Salvage {
			for first, end := range t.CancelledIn(0, seqset.Limit) {
				h.Seqs.Add(first, end)
			}
		}
		if err := framing.PutJSON(s, frameHolding, holding{t.Name(), h.Log, h.Seqs.Append(nil), h.Channels}); err != nil {
			return err
		}
	}
	return framing.SendJSON(s, frameHolding, holding{})
}

func receiveHoldings(s *framing.Stream) (map[string]store.Holding, error) {
	all := make(map[string]store.Holding)
	for {
		h, err := framing.ReceiveJSON[holding](s, frameHolding)
		if err != nil || h.Topic == "" {
			return all, err
		}
		seqs := new(seqset.Set)
		if _, err := seqs.Decode(h.Seqs); err != nil {
			return nil, fmt.Errorf("%w: %w", framing.ErrMalformed, err)
		}
		all[h.Topic] = store.Holding{Log: h.Log, Seqs: seqs, Channels: h.Channels}
	}
}

// A Target is the store that is filled.
type Target struct {
	Store *store.Store
	// Salvage says that the source may be behind the store. Cancelled messages then
	// count as held, so that none that has been freed comes back.
	Salvage bool
	// Apply is given encoded ops, which it may keep.
	Apply func(ops []byte) error
	// Sync makes durable what has been applied.
	Sync func() error
}

// Receive fills a store, and returns the value that the source gave to [End].
// What it applied last has yet to be synced.
func Receive[T any](s *framing.Stream, into Target) (end T, err error) {
	err = sendHoldings(s, into)
	for unsynced := 0; err == nil; {
		var (
			kind    byte
			payload []byte
		)
		switch kind, payload, err = s.Next(nil); {
		case err != nil:
		case kind == frameOps:
			err = into.Apply(payload)
			if unsynced += len(payload); err == nil && unsynced >= syncBytes {
				unsynced, err = 0, into.Sync()
			}
		case kind == frameEnd && len(payload) <= framing.MaxJSONBytes && json.Unmarshal(payload, &end) == nil:
			return end, nil
		default:
			err = fmt.Errorf("%w: a frame of kind %q in a fill", framing.ErrMalformed, kind)
		}
	}
	return end, err
}

// End follows all that a [Source] has sent, and makes [Receive] return a value.
func End[T any](s *framing.Stream, value T) error { return framing.SendJSON(s, frameEnd, value) }
