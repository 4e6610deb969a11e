package broker

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/vfs"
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
		if used := t.diskBytes(); used+n > limit {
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
// transactions have left goes first, then retained data, and then, if the
// policy says so, the oldest. The caller holds admin.
func (t *Topic) shrinkFor(n int64) error {
	if err := t.checked(t.ledger.Compact()); err != nil {
		return err
	}
	if n+t.ledger.StageBytes() > t.maxBytes() {
		return t.fits(n) // giving up the whole log would not do
	}
	enough := func() bool { return t.fits(n) == nil }
	if err := t.freeRetained(enough); err != nil {
		return err
	}
	if t.policy.OnFull == policy.DropOldest {
		for _, s := range t.log.Segments() {
			if enough() {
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
	if !s.Sealed {
		if err := t.roll(); err != nil {
			return err
		}
		// It may have grown since it was listed.
		segments := t.log.Segments()
		if i := slices.IndexFunc(segments, func(now diskqueue.Segment) bool { return now.First == s.First }); i >= 0 {
			s = segments[i]
		}
	}
	t.dropBefore(s.End, "max_bytes")
	return t.remove([]diskqueue.Segment{s})
}

// reclaim gives up retained data until enough says so.
func (t *Topic) reclaim(enough func() bool) {
	if t.ephemeral {
		return
	}
	if err := t.administer(func() error { return t.freeRetained(enough) }); err != nil {
		t.broker.failed(err)
	}
}

// freeRetained removes segments that nobody needs, whatever the retention,
// oldest first and until enough says so. The caller holds admin.
func (t *Topic) freeRetained(enough func() bool) error {
	if segments := t.log.Segments(); len(segments) > 0 {
		if s := segments[len(segments)-1]; !s.Sealed && s.Count > 0 && t.unneeded(s) && !enough() {
			if err := t.roll(); err != nil {
				return err
			}
		}
	}
	for _, s := range t.log.Segments() {
		if s.Sealed && t.unneeded(s) {
			if enough() {
				break
			}
			if err := t.remove([]diskqueue.Segment{s}); err != nil {
				return err
			}
		}
	}
	return nil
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
		}
	}
	return t.checked(t.log.Remove(firsts...))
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
