package node

import (
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
)

// Read returns up to limit messages from a position on, and the position to go on
// from. It reads the parts one after another, in the order in which they drain.
func (t *Topic) Read(from policy.Position, limit int, fits broker.Fits) (messages []broker.Message, next policy.Position, err error) {
	fits = fits.OneBatch()
	next, _, err = t.browse(from, func(part *topic.Topic, first, end uint64) (uint64, error) {
		batch, seq, err := part.Log().Copy(first, end, limit-len(messages), fits)
		messages = append(messages, batch...)
		return seq, err
	})
	if err != nil {
		return nil, next, err
	}
	return messages, next, nil
}

// Find is Read for the messages that a search picks. Its work is bounded, so it
// may return none before it is done: before it has come to the end of the last part.
func (t *Topic) Find(search broker.Search, from policy.Position, limit int, fits broker.Fits) (found []broker.Found, next policy.Position, done bool, err error) {
	finder := read.NewFinder(search, limit)
	fits = fits.OneBatch()
	next, done, err = t.browse(from, func(part *topic.Topic, first, end uint64) (uint64, error) {
		batch, seq, err := part.Find(finder, first, end, fits)
		found = append(found, batch...)
		return seq, err
	})
	if err != nil {
		return nil, next, false, err
	}
	return found, next, done, nil
}

// browse gives visit what each part has from a position on, until the sequence
// that it returns is short of a part's end. It returns that place.
func (t *Topic) browse(from policy.Position, visit func(part *topic.Topic, first, end uint64) (uint64, error)) (next policy.Position, done bool, err error) {
	parts := t.whole.Parts()
	if len(parts) == 0 {
		return next, false, broker.ErrClosed
	}
	first, _, err := span(parts, from)
	if err != nil {
		return next, false, err
	}
	since := from.Time // where the later parts start, unless that is at their oldest
	switch from.Kind {
	case policy.Newest:
		first = len(parts) - 1
	case policy.Ago:
		since = time.Unix(0, t.node.jobs.Wall()).Add(-from.Ago)
	}
	for i := first; ; i++ {
		log := parts[i].Log()
		seq, err := log.LocateWithin(from, 0)
		if err != nil {
			return next, false, err
		}
		end := log.End()
		if seq, err = visit(parts[i], seq, end); err != nil {
			return next, false, err
		}
		if next = atSeq(parts, i, seq); i == len(parts)-1 {
			return next, seq >= end, nil
		} else if seq < end {
			next.Time = since
			return next, false, nil
		}
		if from = (policy.Position{Kind: policy.Oldest}); !since.IsZero() {
			from = policy.Position{Kind: policy.AtTime, Time: since}
		}
	}
}
