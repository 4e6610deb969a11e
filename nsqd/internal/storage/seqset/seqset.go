// Package seqset holds sets of message sequences.
//
// A long run of consecutive members costs 24 bytes, whatever its length. Where
// runs crowd together they are packed into bitmaps, at about a bit a sequence.
// Every range is half open, [first, end), and one with end <= first is empty.
//
// Invariant: spans are sorted and disjoint, no two runs touch, and no page is
// empty or full.
package seqset

import (
	"iter"
	"math"
	"slices"
	"unsafe"
)

const (
	// Limit is past the largest possible member. Add ignores the rest.
	Limit uint64 = math.MaxUint64 &^ (pageSize - 1)

	// crowd is how many runs may share a page's range before it is packed.
	crowd = 16

	// shortList is the most spans that are shifted down to remove the first,
	// and the most that an empty set keeps room for.
	shortList = 32
)

// A Set is a set of sequences. The zero value is empty and ready to use.
// Copy it with Clone. It is not safe for concurrent use.
type Set struct {
	spans []span
	n     uint64
	pages int
}

// A span is a run of members or, with a page, an aligned range of pageSize
// sequences of which some are members.
type span struct {
	first, end uint64
	page       *page
}

// count returns how many members of sp lie in a range that overlaps it.
func (sp span) count(first, end uint64) uint64 {
	first, end = max(first, sp.first), min(end, sp.end)
	if sp.page == nil {
		return end - first
	}
	return sp.page.count(first-sp.first, end-sp.first)
}

// Len returns the number of members, or math.MaxInt if there are more.
func (s *Set) Len() int { return int(min(s.n, math.MaxInt)) }

// Bytes returns about how much memory the members take.
func (s *Set) Bytes() int {
	return cap(s.spans)*int(unsafe.Sizeof(span{})) + s.pages*int(unsafe.Sizeof(page{}))
}

// Has reports whether seq is a member.
func (s *Set) Has(seq uint64) bool {
	i := s.search(seq)
	if i == len(s.spans) || s.spans[i].first > seq {
		return false
	}
	sp := s.spans[i]
	return sp.page == nil || sp.page.has(seq-sp.first)
}

// Min returns the lowest member, if there is one.
func (s *Set) Min() (uint64, bool) {
	if s.n == 0 {
		return 0, false
	}
	sp := s.spans[0]
	if sp.page == nil {
		return sp.first, true
	}
	return sp.first + sp.page.nextMember(0), true
}

// Max returns the highest member, if there is one.
func (s *Set) Max() (uint64, bool) {
	if s.n == 0 {
		return 0, false
	}
	sp := s.spans[len(s.spans)-1]
	if sp.page == nil {
		return sp.end - 1, true
	}
	return sp.first + sp.page.last(), true
}

// Count returns the number of members in a range.
func (s *Set) Count(first, end uint64) int {
	if first >= end {
		return 0
	}
	var n uint64
	for i := s.search(first); i < len(s.spans) && s.spans[i].first < end; i++ {
		n += s.spans[i].count(first, end)
	}
	return int(min(n, math.MaxInt))
}

// Next returns the first run of members at or after from, if there is one.
func (s *Set) Next(from uint64) (first, end uint64, ok bool) {
	for _, sp := range s.spans[s.search(from):] {
		lo, hi := max(from, sp.first), sp.end
		if sp.page != nil {
			at := sp.page.nextMember(lo - sp.first)
			lo, hi = sp.first+at, sp.first+sp.page.nextGap(at)
		}
		switch {
		case ok && lo != end:
			return first, end, true
		case lo == hi:
			continue
		case !ok:
			first, ok = lo, true
		}
		if end = hi; end < sp.end {
			break
		}
	}
	return first, end, ok
}

// Ranges yields the runs of members between from and to, in order and as long
// as they can be. The set may be changed meanwhile.
func (s *Set) Ranges(from, to uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(first, end uint64) bool) {
		for at := from; at < to; {
			first, end, ok := s.Next(at)
			if !ok || first >= to || !yield(first, min(end, to)) {
				return
			}
			at = end
		}
	}
}

// All yields every run of members, like Ranges.
func (s *Set) All() iter.Seq2[uint64, uint64] { return s.Ranges(0, Limit) }

// Add makes members of a range.
func (s *Set) Add(first, end uint64) { s.assign(first, min(end, Limit), true) }

// Remove removes a range.
func (s *Set) Remove(first, end uint64) {
	if s.n > 0 {
		s.assign(first, end, false)
	}
}

// Clear removes every member.
func (s *Set) Clear() { s.Remove(0, Limit) }

// Union adds every member of other.
func (s *Set) Union(other *Set) {
	for first, end := range other.All() {
		s.Add(first, end)
	}
}

// Subtract removes every member of other.
func (s *Set) Subtract(other *Set) {
	for first, end := range other.All() {
		s.Remove(first, end)
	}
}

// Pieces divides the members among new sets of up to so many runs, in order. It
// yields at least one.
func (s *Set) Pieces(runs int) iter.Seq[*Set] {
	return func(yield func(*Set) bool) {
		piece, n := new(Set), 0
		for first, end := range s.All() {
			if n++; n > runs {
				if !yield(piece) {
					return
				}
				piece, n = new(Set), 1
			}
			piece.Add(first, end)
		}
		yield(piece)
	}
}

// Clone returns a copy that shares nothing with s.
func (s *Set) Clone() *Set {
	c := &Set{spans: slices.Clone(s.spans), n: s.n, pages: s.pages}
	for i, sp := range c.spans {
		if sp.page != nil {
			p := *sp.page
			c.spans[i].page = &p
		}
	}
	return c
}

// search returns the index of the first span that ends after seq.
func (s *Set) search(seq uint64) int {
	lo, hi := 0, len(s.spans)
	if hi == 0 || s.spans[0].end > seq {
		return 0 // queues work at the front
	}
	for lo < hi {
		if mid := int(uint(lo+hi) / 2); s.spans[mid].end > seq {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo
}

func (s *Set) assign(first, end uint64, member bool) {
	for first < end {
		i := s.search(first)
		if i < len(s.spans) && s.spans[i].page != nil && s.spans[i].first <= first {
			first = s.assignPage(i, first, end, member)
		} else {
			first = s.assignRuns(i, first, end, member)
		}
	}
}

// assignPage assigns the part of a range that lies in the page at index i, and
// returns where that part ends.
func (s *Set) assignPage(i int, first, end uint64, member bool) uint64 {
	sp := s.spans[i]
	end = min(end, sp.end)
	s.n -= sp.page.n
	sp.page.assign(first-sp.first, end-sp.first, member)
	s.n += sp.page.n
	switch sp.page.n {
	case 0:
		s.replace(i, i+1)
		s.pages--
		sp.page.free()
	case pageSize:
		s.putRun(i, i+1, sp.first, sp.end)
		s.pages--
		sp.page.free()
	}
	return end
}

// assignRuns assigns a range up to the first page that it covers only in part,
// and returns where it stopped. Span i is the first that ends after first.
func (s *Set) assignRuns(i int, first, end uint64, member bool) uint64 {
	j := i
	for ; j < len(s.spans) && s.spans[j].first < end; j++ {
		sp := s.spans[j]
		if sp.page != nil && sp.end > end {
			end = sp.first
			break
		} else if sp.page != nil {
			s.pages--
		}
		s.n -= sp.count(first, end)
	}
	lo, hi := first, end
	if i < j {
		lo, hi = min(lo, s.spans[i].first), max(hi, s.spans[j-1].end)
	}
	before := len(s.spans)
	switch {
	case member:
		s.n += end - first
		s.putRun(i, j, lo, hi)
	case lo < first && end < hi:
		s.replace(i, j, span{first: lo, end: first}, span{first: end, end: hi})
	case lo < first:
		s.replace(i, j, span{first: lo, end: first})
	case end < hi:
		s.replace(i, j, span{first: end, end: hi})
	case i < j:
		s.replace(i, j)
	}
	if len(s.spans) > max(before, crowd) {
		s.pack(first &^ (pageSize - 1))
	}
	return end
}

// putRun replaces spans[i:j] with one run, joined to the runs that it touches.
func (s *Set) putRun(i, j int, first, end uint64) {
	if i > 0 && s.spans[i-1].page == nil && s.spans[i-1].end == first {
		i--
		first = s.spans[i].first
	}
	if j < len(s.spans) && s.spans[j].page == nil && s.spans[j].first == end {
		end = s.spans[j].end
		j++
	}
	s.replace(i, j, span{first: first, end: end})
}

// pack turns the runs in the page-sized range at base into a page, if they
// are a crowd.
func (s *Set) pack(base uint64) {
	end := base + pageSize
	i := s.search(base)
	j := i + crowd
	if j >= len(s.spans) || s.spans[j].first >= end {
		return
	}
	for j < len(s.spans) && s.spans[j].first < end {
		j++
	}
	p := newPage()
	s.pages++
	for _, sp := range s.spans[i:j] {
		p.assign(max(sp.first, base)-base, min(sp.end, end)-base, true)
	}
	with := make([]span, 0, 3)
	if first := s.spans[i].first; first < base {
		with = append(with, span{first: first, end: base})
	}
	with = append(with, span{base, end, p})
	if last := s.spans[j-1].end; last > end {
		with = append(with, span{first: end, end: last})
	}
	s.replace(i, j, with...)
}

// replace puts other spans in the place of spans[i:j].
func (s *Set) replace(i, j int, with ...span) {
	switch cut := j - i - len(with); {
	case cut == 0 && len(with) == 1:
		s.spans[i] = with[0]
	case cut > 0 && i == 0 && len(s.spans) > shortList:
		clear(s.spans[:cut])
		s.spans = s.spans[cut:]
		copy(s.spans, with)
		if len(s.spans) <= shortList {
			s.spans = append([]span(nil), s.spans...) // let the long array go
		}
	default:
		s.spans = slices.Replace(s.spans, i, j, with...)
		if len(s.spans) == 0 && cap(s.spans) > shortList {
			s.spans = nil
		}
	}
}
