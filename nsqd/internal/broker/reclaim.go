package broker

import (
	"errors"
	"math"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// An effort says which segments give up their finished messages when space is
// short. Each includes those before it.
type effort int

const (
	emptySegments  effort = iota // nothing in them is needed, so nothing is copied
	sparseSegments               // at most one message in sparseRatio is
	allSegments
)

// reaches reports whether e covers a segment with needed of its count messages.
func (e effort) reaches(needed, count int) bool {
	switch e {
	case emptySegments:
		return needed == 0
	case sparseSegments:
		return needed*sparseRatio <= count
	}
	return needed < count
}

// leastSavings returns how many bytes the rewriting of a segment must free, for
// a publish of n bytes, on a disk with room to spare. The copy must fit, and is
// at most sparseRatio times what is freed and published together.
func leastSavings(segmentBytes, n, room int64) int64 {
	return max(segmentBytes/sparseRatio-n, segmentBytes-room, 1)
}

// A shortage is a publish that does not fit.
type shortage struct {
	bytes int64
	over  func() bool
}

// freeFinished gives up finished messages, whatever the retention, oldest first
// and until the shortage is over. The caller holds admin.
func (t *Topic) freeFinished(e effort, short shortage) error {
	for _, s := range t.log.Segments() {
		keep := t.neededIn(s)
		if !e.reaches(t.countHeld(keep, s), s.Count) {
			continue
		}
		if short.over() {
			break
		}
		if err := t.shrinkSegment(s, keep, short.bytes); err != nil {
			return err
		}
	}
	return nil
}

// shrinkSegment frees what a segment has beside keep, if that is worth the
// copying for a publish of n bytes.
func (t *Topic) shrinkSegment(s diskqueue.Segment, keep *seqset.Set, n int64) error {
	if t.countHeld(keep, s) > 0 {
		room, err := t.fs.Free(t.dir)
		if err != nil {
			return err
		}
		least := leastSavings(s.Bytes, n, room)
		if saved, err := t.savingsOf(s, keep, least); err != nil || saved < least {
			return err
		}
	}
	s, err := t.sealed(s)
	if err != nil {
		return err
	}
	if t.state.ProvisionalUntil != 0 {
		t.logger.Warn("finished messages are freed for lack of space: channels that the cluster has yet to name will miss them", "before", s.End)
	}
	if keep = t.neededIn(s); t.countHeld(keep, s) == 0 {
		return t.remove([]diskqueue.Segment{s})
	}
	if err := t.rewrite(s, keep); !vfs.OutOfSpace(err) {
		return err
	}
	return nil // another segment may need less room
}

// savingsOf returns what a segment would shrink by with only keep, but stops
// counting at enough. Refused publishes ask again and again, so it remembers.
func (t *Topic) savingsOf(s diskqueue.Segment, keep *seqset.Set, enough int64) (int64, error) {
	v := t.savings[s.First]
	if v == nil {
		v = new(diskqueue.Savings)
		t.savings[s.First] = v
	}
	err := v.Count(t.log, s, keep, enough)
	return v.Bytes, err
}

// finishedBytes returns the size of the finished messages in the log.
func (t *Topic) finishedBytes() (n int64, err error) {
	for _, s := range t.log.Segments() {
		saved := s.Bytes
		if keep := t.neededIn(s); t.countHeld(keep, s) > 0 {
			if saved, err = t.savingsOf(s, keep, math.MaxInt64); err != nil {
				return 0, err
			}
		}
		n += max(saved, 0)
	}
	return n, nil
}

// neededIn returns the sequences of a segment that a channel has not finished
// or has yet to take in. The caller holds admin.
func (t *Topic) neededIn(s diskqueue.Segment) *seqset.Set {
	keep := new(seqset.Set)
	if from := max(t.takenIn(), s.First); from < s.End {
		keep.Add(from, s.End)
	}
	for _, c := range t.channels {
		c.collectNeeded(keep, s)
	}
	return keep
}

// countHeld returns how many of a segment's messages are in set.
func (t *Topic) countHeld(set *seqset.Set, s diskqueue.Segment) (n int) {
	for first, end := range t.log.Ranges(s.First, s.End) {
		n += set.Count(first, end)
	}
	return n
}

// sealed seals a segment if need be, and describes it afresh: it may have grown
// since it was listed.
func (t *Topic) sealed(s diskqueue.Segment) (diskqueue.Segment, error) {
	if s.Sealed {
		return s, nil
	}
	if err := t.roll(); err != nil {
		return s, err
	}
	segments := t.log.Segments()
	if i := slices.IndexFunc(segments, func(now diskqueue.Segment) bool { return now.First == s.First }); i >= 0 {
		s = segments[i]
	}
	return s, nil
}

// reclaim frees disk space until the shortage is over: first what needs little
// copying, and last what provisional topics keep for channels to come.
func (b *Broker) reclaim(short shortage) {
	topics := slices.DeleteFunc(b.all(), func(t *Topic) bool { return t.ephemeral })
	for _, provisional := range []bool{false, true} {
		for _, e := range []effort{sparseSegments, allSegments} {
			for _, t := range topics {
				err := t.administer(func() error {
					if provisional != (t.state.ProvisionalUntil != 0) {
						return nil
					}
					return errors.Join(t.freeFinished(e, short), t.compactStaged(short))
				})
				if err != nil {
					b.failed(err)
				}
			}
			if short.over() {
				return
			}
		}
	}
}

// compactStaged frees what ended transactions have left.
func (t *Topic) compactStaged(short shortage) error {
	if t.ledger.StageBytes() == 0 || short.over() {
		return nil
	}
	return t.checked(t.ledger.Compact())
}
