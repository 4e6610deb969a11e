package retention

// An Effort says which segments give up their finished messages when space is
// short, whatever the retention. Each includes those before it.
type Effort int

// The efforts, from the cheapest.
const (
	EmptySegments  Effort = iota // nothing in them is needed, so nothing is copied
	SparseSegments               // at most one message in eight is
	AllSegments
)

// Covers reports whether e takes on a segment with needed of its count messages.
func (e Effort) Covers(needed, count int) bool {
	switch e {
	case EmptySegments:
		return needed == 0
	case SparseSegments:
		return needed*sparseRatio <= count
	}
	return needed < count
}

// LeastSavings returns how many bytes the thinning of a segment must free, for
// a publish of n bytes, on a disk with room to spare. The copy must fit, and is
// at most sparseRatio times what is freed and published together.
func LeastSavings(segmentBytes, n, room int64) int64 {
	return max(segmentBytes/sparseRatio-n, segmentBytes-room, 1)
}

// Reclaimable estimates the bytes that a shortage could free, taking the
// messages of a segment to be of one size.
func Reclaimable(segments []Segment, horizon uint64) (n int64) {
	for _, s := range segments {
		if finished := s.Count - s.Needed; s.End <= horizon && finished > 0 && finished*sparseRatio >= s.Count {
			n += int64(float64(s.Bytes) * float64(finished) / float64(s.Count))
		}
	}
	return n
}
