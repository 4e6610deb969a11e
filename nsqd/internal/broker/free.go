package broker

import (
	"cmp"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
)

// A capped topic rolls often enough to have capSegments segments when it is
// full, so that making room never takes more than that share of it.
const capSegments = 8

// maxBytes returns the cap on the topic's size, or 0. The caller holds a lock.
func (t *Topic) maxBytes() int64 {
	if limit := t.policy.MaxBytes; !t.ephemeral || 0 < limit && limit < ephemeralMaxBytes {
		return limit
	}
	return ephemeralMaxBytes
}

func (t *Topic) diskBytes() int64 { return t.log.Bytes() + t.ledger.StageBytes() }

// fits returns ErrTopicFull unless n more bytes stay under the topic's cap.
func (t *Topic) fits(n int64) error {
	if limit := t.maxBytes(); limit > 0 {
		if used := t.diskBytes() - t.uncounted.Load(); used+n > limit {
			return fmt.Errorf("%w: %s holds %d bytes, this takes %d, and max_bytes is %d", ErrTopicFull, t.name, used, n, limit)
		}
	}
	return nil
}

// admit checks that n more bytes fit on the disk, and unless they are prepaid in
// the topic. The caller holds mu.
func (t *Topic) admit(n, now int64, prepaid bool) error {
	if err := t.fits(n); err != nil && !prepaid {
		return err
	}
	if !t.ephemeral {
		if err := t.broker.takeSpace(n, now); err != nil {
			return err
		}
	}
	if limit := t.policy.MaxBytes; limit > 0 {
		if t.sinceRoll += n; t.sinceRoll > limit/capSegments {
			t.sinceRoll = n
			if err := t.log.Roll(); err != nil {
				return t.checkedLocked(err)
			}
		}
	}
	return nil
}

// shrinkFor makes room for n bytes under the topic's cap: what ended
// transactions have left goes first, then finished messages, and then, if the
// policy says so, the oldest. The caller holds admin.
func (t *Topic) shrinkFor(n int64, mayDrop bool) error {
	if err := t.checked(t.ledger.Compact()); err != nil {
		return err
	}
	if n+t.ledger.StageBytes() > t.maxBytes() {
		return t.fits(n) // giving up the whole log would not do
	}
	if t.waiting && !t.ephemeral {
		// The cap may have been raised, so what it would free stays, uncounted.
		finished, err := t.finishedBytes()
		t.uncounted.Store(finished)
		return cmp.Or(err, t.fits(n))
	}
	short := shortage{n, func() bool { return t.fits(n) == nil }}
	for _, e := range []effort{sparseSegments, allSegments} {
		if err := t.freeFinished(e, short); err != nil || short.over() {
			return err
		}
	}
	if mayDrop && t.policy.OnFull == policy.DropOldest {
		for _, s := range t.log.Segments() {
			if short.over() {
				break
			}
			if err := t.cut(s); err != nil {
				return err
			}
		}
	}
	return t.fits(n)
}

// cut removes a segment and all that is unfinished in it.
func (t *Topic) cut(s diskqueue.Segment) error {
	s, err := t.sealed(s)
	if err != nil {
		return err
	}
	t.dropBefore(s.End, "max_bytes")
	return t.remove([]diskqueue.Segment{s})
}

// unneeded reports whether every channel, present or to come, is done with a
// segment.
func (t *Topic) unneeded(s diskqueue.Segment) bool {
	return s.End <= t.horizon() && t.needed(s) == 0
}

// remove deletes sealed segments that nobody needs. The caller holds admin.
func (t *Topic) remove(segments []diskqueue.Segment) error {
	if len(segments) == 0 {
		return nil
	}
	// On a disk with no byte left the journals can't be written until
	// something has gone. Then a crash leaves them naming finished messages
	// that the log lacks, which a start drops.
	if err := t.persistAll(); err != nil && !vfs.Transient(err) {
		return err
	}
	var firsts []uint64
	for _, s := range segments {
		if s.End <= t.ledger.Unsaved() {
			firsts = append(firsts, s.First)
			t.forgetSavings(s)
		}
	}
	return t.checked(t.log.Remove(firsts...))
}

// forgetSavings is for a segment that is about to be removed or rewritten.
func (t *Topic) forgetSavings(s diskqueue.Segment) {
	delete(t.savings, s.First)
	t.uncounted.Store(0)
}

// Trimmed is the outcome of a trim.
type Trimmed struct {
	// First is the oldest sequence that is left.
	First      uint64
	FreedBytes int64
	// Dropped counts unfinished messages, once for each channel that had them.
	Dropped int
}

// Trim deletes the finished messages before a position, and with force the
// unfinished ones too.
func (t *Topic) Trim(before policy.Position, force bool) (result Trimmed, err error) {
	err = t.administer(func() error {
		end, err := t.locateWithin(before, 0)
		if err != nil {
			return err
		}
		if err := t.roll(); err != nil {
			return err
		}
		if force {
			result.Dropped = t.dropBefore(end, "trim")
		}
		for _, s := range t.log.Segments() {
			if s.First >= end || !s.Sealed {
				break
			}
			if err := t.trimSegment(s, end); err != nil {
				return err
			}
			result.FreedBytes += s.Bytes - t.segmentBytes(s.First)
		}
		result.First = t.log.First()
		if t.stateStale {
			return t.saveState()
		}
		return nil
	})
	return result, err
}

func (t *Topic) trimSegment(s diskqueue.Segment, end uint64) error {
	if s.End <= end && t.unneeded(s) {
		return t.remove([]diskqueue.Segment{s})
	}
	return t.thin(s, end)
}

func (t *Topic) segmentBytes(first uint64) int64 {
	for _, s := range t.log.Segments() {
		if s.First == first {
			return s.Bytes
		}
	}
	return 0
}
