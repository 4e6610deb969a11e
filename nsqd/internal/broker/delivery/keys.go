package delivery

import (
	"hash/maphash"
	"iter"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// walkGap is the most messages that are read in vain, to read two runs in one walk.
const walkGap = 8

// walks joins rising ranges that are within walkGap of each other.
func walks(ranges iter.Seq2[uint64, uint64]) iter.Seq2[uint64, uint64] {
	return func(yield func(first, end uint64) bool) {
		var from, to uint64
		for first, end := range ranges {
			if from == to {
				from = first
			} else if first > to+walkGap {
				if !yield(from, to) {
					return
				}
				from = first
			}
			to = end
		}
		if from < to {
			yield(from, to)
		}
	}
}

var keySeed = maphash.MakeSeed()

// keyOf returns the first of a message's keys. Its tags may be nil.
func keyOf(m *meta.Meta) queue.Key {
	if m == nil || len(m.Keys) == 0 {
		return queue.Key{}
	}
	return queue.Key{Hash: maphash.String(keySeed, m.Keys[0]), Keyed: true}
}

// A keyReader reads from the log the keys of a backlog, for a channel that is fair
// or ordered by key. While the channel keeps up, keys arrive with their messages.
type keyReader struct {
	channel *Channel
	job     job.Job
	turn    sync.Mutex
	reading bool // guarded by the channel's mu
}

func (r *keyReader) init(c *Channel) {
	r.channel = c
	r.job.Init(c.source.Jobs, func() error {
		r.readSome()
		return nil
	})
}

// neededLocked reports whether the queue wants keys, and has consumers to use them for.
func (r *keyReader) neededLocked(now int64) bool {
	c := r.channel
	return c.queue.WantsKeys() && len(c.consumers.byID) > 0 && now >= c.stalled && !c.closed
}

// readSome reads one batch of keys, with the channel unlocked.
func (r *keyReader) readSome() {
	r.turn.Lock()
	defer r.turn.Unlock()
	c := r.channel
	c.mu.Lock()
	wanted := c.queue.WantedKeys()
	r.reading = true
	c.mu.Unlock()

	spans, err := r.read(wanted)
	if err != nil {
		c.stall(err)
	}
	_ = c.update(func(int64) { // a closed channel needs no keys
		r.reading = false
		for _, s := range spans {
			c.queue.SetKey(s.first, s.end, s.key)
		}
	})
}

type keySpan struct {
	first, end uint64
	key        queue.Key
}

// read takes a message that the log lacks to have no key. Its delivery finds it missing.
func (r *keyReader) read(wanted []queue.Run) (spans []keySpan, err error) {
	var seqs seqset.Set
	for _, run := range wanted {
		seqs.Add(run.First, run.First+uint64(run.Count))
	}
	for next, end := range walks(seqs.All()) {
		addUpTo := func(end uint64, key queue.Key) {
			if n := len(spans); n > 0 && spans[n-1].end == next && spans[n-1].key == key {
				spans[n-1].end = end
			} else if next < end {
				spans = append(spans, keySpan{next, end, key})
			}
			next = end
		}
		if err := r.channel.source.Log.Walk(next, end, func(first, end uint64, m *meta.Meta) {
			addUpTo(first, queue.Key{})
			addUpTo(end, keyOf(m))
		}); err != nil {
			return spans, err
		}
		addUpTo(end, queue.Key{})
	}
	return spans, nil
}
