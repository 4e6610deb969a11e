package store

import (
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// free removes the segments that hold nothing but seqs, and rewrites those that
// hold some of them. It fails if a full disk makes any of seqs stay.
func (t *Topic) free(seqs *seqset.Set) error {
	// On a disk with no byte left the journals can't be written until something
	// has gone. Then a crash leaves them naming finished messages that the log
	// lacks, which a start drops.
	syncErr := t.syncNeeds()
	if syncErr != nil && !vfs.Transient(syncErr) {
		return syncErr
	}
	segments := t.log.Segments()
	// While ops are applied again, the active segment need not be the last.
	if slices.ContainsFunc(segments, func(s diskqueue.Segment) bool { return !s.Sealed && t.countIn(seqs, s, seqset.Limit) > 0 }) {
		if err := t.log.Roll(); err != nil {
			return err
		}
		segments = t.log.Segments() // it may have grown
	}

	// A record stays for as long as it is the only place of its dedup id or commit.
	limit := t.ledger.Unsaved()
	var whole, partial []uint64
	for _, s := range segments {
		switch {
		case !s.Sealed:
		case t.countIn(seqs, s, limit) == s.Count && seqs.Count(s.First, s.End) > 0:
			whole = append(whole, s.First)
		case t.countIn(seqs, s, seqset.Limit) > 0:
			partial = append(partial, s.First)
		}
	}
	if err := t.log.Remove(whole...); err != nil || len(partial) == 0 {
		return err
	}
	if syncErr != nil {
		return syncErr
	}
	for _, first := range partial {
		if err := t.log.Rewrite(first, func(seq uint64) bool { return seq >= limit || !seqs.Has(seq) }); err != nil {
			return err
		}
	}
	return nil
}

// countIn returns how many of a segment's messages below limit are in seqs.
func (t *Topic) countIn(seqs *seqset.Set, s diskqueue.Segment, limit uint64) (n int) {
	if seqs.Count(s.First, s.End) == 0 {
		return 0
	}
	for first, end := range t.log.Ranges(s.First, min(s.End, limit)) {
		n += seqs.Count(first, end)
	}
	return n
}
