package topic

import (
	"cmp"
	"fmt"
	"math"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/retention"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
)

// This file has what a sweeper does for a publish that does not fit.

// A shortage is a publish that does not fit: its size, and a test of whether
// it fits by now.
type shortage struct {
	bytes int64
	over  func() bool
}

// fits returns ErrTopicFull unless n more bytes stay under the topic's cap. It
// needs no lock.
func (s *sweeper) fits(n int64) error {
	t := s.topic
	if limit := t.policies.current().MaxBytes; limit > 0 {
		used := s.countedBytes()
		for other := range t.siblings {
			if t.sharesCap(other) {
				used += other.sweeper.countedBytes()
			}
		}
		if used+n > limit {
			return fmt.Errorf("%w: %s holds %d bytes, this takes %d, and max_bytes is %d", broker.ErrTopicFull, t.name, used, n, limit)
		}
	}
	return nil
}

// countedBytes returns what the part has used of the cap. It needs no lock.
func (s *sweeper) countedBytes() int64 {
	unwritten := s.topic.lane.UnwrittenBytes() // first, so that what is written meanwhile is not missed
	return unwritten + s.topic.store.Bytes() - s.uncounted.Load()
}

// shrinkFor makes room for n bytes under the topic's cap: what ended
// transactions have left goes first, then finished messages, and then, if the
// policy says so, the oldest.
func (s *sweeper) shrinkFor(n int64, mayDrop bool) error {
	t, p := s.topic, s.topic.policies.current()
	short := shortage{n, func() bool { return s.fits(n) == nil }}
	if err := s.compactStaged(short); err != nil {
		return err
	}
	if n+t.store.Ledger().StageBytes() > p.MaxBytes {
		return s.fits(n) // giving up the whole log would not do
	}
	if p.waiting && !t.Ephemeral() {
		// The cap may have been raised, so what it would free stays, uncounted.
		finished, err := s.finishedBytes()
		s.uncounted.Store(finished)
		return cmp.Or(err, s.fits(n))
	}
	for _, e := range []retention.Effort{retention.SparseSegments, retention.AllSegments} {
		if err := s.freeFinished(e, short); err != nil || short.over() {
			return err
		}
	}
	if mayDrop && p.OnFull == policy.DropOldest {
		for _, segment := range t.store.Log().Segments() {
			if short.over() {
				break
			}
			if err := s.dropSegment(segment); err != nil {
				return err
			}
		}
	}
	return s.fits(n)
}

// compactStaged frees what ended transactions have left.
func (s *sweeper) compactStaged(short shortage) error {
	if s.topic.store.Ledger().StageBytes() == 0 || short.over() {
		return nil
	}
	return s.topic.lane.Apply(op.Compact{})
}

// dropSegment frees a segment and all that is unfinished in it.
func (s *sweeper) dropSegment(segment diskqueue.Segment) error {
	segment, err := s.sealed(segment)
	if err != nil {
		return err
	}
	s.topic.publisher.flush() // or messages could be dropped before they are counted
	if _, err := s.dropBefore(segment.End, "max_bytes"); err != nil && !vfs.Transient(err) {
		return err
	}
	var seqs seqset.Set
	seqs.Add(segment.First, segment.End)
	return s.free(&seqs)
}

// sealed seals a segment if need be, and describes it afresh: it may have grown
// since it was listed.
func (s *sweeper) sealed(segment diskqueue.Segment) (diskqueue.Segment, error) {
	if segment.Sealed {
		return segment, nil
	}
	err := s.topic.lane.Apply(op.Seal{})
	return s.current(segment), err
}

func (s *sweeper) freeEmptySegments() error {
	return s.freeFinished(retention.EmptySegments, shortage{over: func() bool { return false }})
}

// freeFinished gives up finished messages, whatever the retention, oldest first
// and until the shortage is over.
func (s *sweeper) freeFinished(e retention.Effort, short shortage) error {
	for _, segment := range s.topic.store.Log().Segments() {
		finished := s.finishedIn(segment, math.MaxUint64)
		needed := s.countNeeded(segment, finished)
		if !e.Covers(needed, segment.Count) {
			continue
		}
		if short.over() {
			break
		}
		if needed > 0 {
			if worth, err := s.worthThinning(segment, finished, short.bytes); err != nil {
				return err
			} else if !worth {
				continue
			}
		}
		if err := s.shrinkSegment(segment); err != nil && (needed == 0 || !vfs.OutOfSpace(err)) {
			return err // else another segment may need less room
		}
	}
	return nil
}

// countNeeded returns how many of a segment's messages are not in finished.
func (s *sweeper) countNeeded(segment diskqueue.Segment, finished *seqset.Set) (n int) {
	for first, end := range s.topic.store.Log().Ranges(segment.First, segment.End) {
		n += int(end-first) - finished.Count(first, end)
	}
	return n
}

func (s *sweeper) shrinkSegment(segment diskqueue.Segment) error {
	segment, err := s.sealed(segment)
	if err != nil {
		return err
	}
	if s.topic.flags().ProvisionalUntil != 0 {
		s.topic.logger.Warn("finished messages are freed for lack of space: channels that the cluster has yet to name will miss them", "before", segment.End)
	}
	return s.free(s.finishedIn(segment, math.MaxUint64))
}

// worthThinning reports whether copying what a segment still needs is worth it
// for a publish of n bytes.
func (s *sweeper) worthThinning(segment diskqueue.Segment, finished *seqset.Set, n int64) (bool, error) {
	room := int64(vfs.Unlimited)
	if !s.topic.Ephemeral() {
		var err error
		if room, err = s.topic.set.cfg.Disk.Free(); err != nil {
			return false, err
		}
	}
	least := retention.LeastSavings(segment.Bytes, n, room)
	saved, err := s.savingsOf(segment, finished, least)
	return saved >= least, err
}

// savingsOf returns what a segment would shrink by without finished, but stops
// counting at enough. Refused publishes ask again and again, so it remembers.
func (s *sweeper) savingsOf(segment diskqueue.Segment, finished *seqset.Set, enough int64) (int64, error) {
	if s.savings == nil {
		s.savings = make(map[uint64]*diskqueue.Savings)
	}
	v := s.savings[segment.First]
	if v == nil {
		v = new(diskqueue.Savings)
		s.savings[segment.First] = v
	}
	err := v.Count(s.topic.store.Log(), segment, finished, enough)
	return v.Bytes, err
}

// finishedBytes returns the size of the finished messages in the log.
func (s *sweeper) finishedBytes() (n int64, err error) {
	for _, segment := range s.topic.store.Log().Segments() {
		saved := segment.Bytes
		if finished := s.finishedIn(segment, math.MaxUint64); s.countNeeded(segment, finished) > 0 {
			if saved, err = s.savingsOf(segment, finished, math.MaxInt64); err != nil {
				return 0, err
			}
		}
		n += max(saved, 0)
	}
	return n, nil
}
