package diskqueue

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// Savings counts the bytes by which [Log.Rewrite] would shrink one segment. It
// can be kept up to date as more messages are to be left out, and reads each of
// them once. It holds until the segment is rewritten. The zero value is usable.
type Savings struct {
	// Bytes may be negative: a record that is split needs a header for each fragment.
	Bytes int64
	gone  seqset.Set
	end   uint64
}

// End returns the end of the segment, as it last was.
func (v *Savings) End() uint64 { return v.end }

// Count adds the messages of the segment s of l that are in unwanted, until
// Bytes is at least enough or none is left.
func (v *Savings) Count(l *Log, s Segment, unwanted *seqset.Set, enough int64) error {
	for first, end := range v.gone.All() {
		if unwanted.Count(first, end) < int(end-first) {
			*v = Savings{} // some are wanted again
			break
		}
	}
	v.end = s.End
	var fresh seqset.Set
	for first, end := range l.Ranges(s.First, s.End) {
		for first, end := range unwanted.Ranges(first, end) {
			fresh.Add(first, end)
		}
	}
	for first, end := range v.gone.All() {
		fresh.Remove(first, end)
	}
	r := Reader{log: l}
	defer r.Release()
	for first, end := range fresh.All() {
		for seq := first; seq < end; seq++ {
			if v.Bytes >= enough {
				return nil
			}
			if err := v.add(&r, seq); err != nil && !errors.Is(err, ErrMissing) {
				return err
			}
		}
	}
	return nil
}

func (v *Savings) add(r *Reader, seq uint64) error {
	m, err := r.Get(seq)
	if err != nil {
		return err
	}
	rec := record(r.data[r.recordAt:])
	before := seq > rec.first() && !v.gone.Has(seq-1)
	after := seq+1 < rec.end() && !v.gone.Has(seq+1)
	v.Bytes += int64(sizeLen + len(m.Body))
	switch header := recordHeaderLen + rec.tagsLen(); {
	case before && after: // its record is split in two
		v.Bytes -= header
	case !before && !after: // its record, or its share of one, is gone
		v.Bytes += header
	}
	v.gone.Add(seq, seq+1)
	return nil
}
