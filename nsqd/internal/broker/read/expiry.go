package read

import (
	"errors"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// An Expiry says which messages have outlived an age at one moment. A message
// that was published with a delay ages from its due time. With the zero value, none has.
type Expiry struct {
	Age time.Duration
	// Young is the first message that was stored less than Age ago, or else the log's end.
	Young uint64
	// Now is the moment, on the steady clock.
	Now int64
}

// Expiry returns the present Expiry for an age, which may be 0 for none.
func (l Log) Expiry(age time.Duration) (e Expiry, err error) {
	if age > 0 {
		e.Age, e.Now = age, l.clock.Now()
		e.Young, err = l.FirstYounger(age)
	}
	return e, err
}

// Reprieve returns when a message below Young with the tags m, which may be nil,
// expires after all, or 0 if it already has.
func (e Expiry) Reprieve(m *meta.Meta) int64 {
	if m == nil || m.Due == 0 || job.Later(m.Due, e.Age) <= e.Now {
		return 0
	}
	return job.Later(m.Due, e.Age)
}

// FirstUnexpired returns the first sequence from seq on that has neither expired nor
// been cancelled, and its reprieve if it is below Young.
func (l Log) FirstUnexpired(e Expiry, seq uint64) (first uint64, reprieve int64, err error) {
	found := errors.New("found")
	err = l.log.Walk(seq, e.Young, func(s diskqueue.Span) error {
		if l.topic.CountCancelled(s.First, s.End) == int(s.End-s.First) {
			return nil
		}
		m, _ := meta.Decode(s.Tags) // as in [broker.Message.Meta]
		if first, reprieve = s.First, e.Reprieve(&m); reprieve != 0 {
			return found
		}
		return nil
	})
	if errors.Is(err, found) {
		return first, reprieve, nil
	}
	return max(seq, e.Young), 0, err
}
