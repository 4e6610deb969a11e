package seqset

import (
	"math/bits"
	"sync"
)

// pageSize is the number of sequences that one bitmap covers.
const pageSize = 64 * 64

// A page is a bitmap. Its methods take offsets from 0 to pageSize.
type page struct {
	n     uint64 // members
	used  uint64 // bit w is set if words[w] is not zero
	words [64]uint64
}

var pages = sync.Pool{New: func() any { return new(page) }}

func newPage() *page { return pages.Get().(*page) }

func (p *page) free() {
	*p = page{}
	pages.Put(p)
}

// wordMask returns the bits of word w that lie in a range that overlaps it.
func wordMask(w, first, end uint64) uint64 {
	lo, hi := max(first, w*64)-w*64, min(end-w*64, 64)
	return ^uint64(0) >> (64 - (hi - lo)) << lo
}

func (p *page) has(at uint64) bool { return p.words[at/64]>>(at%64)&1 != 0 }

func (p *page) assign(first, end uint64, member bool) {
	for w := first / 64; w*64 < end; w++ {
		mask := wordMask(w, first, end)
		word := p.words[w] &^ mask
		if member {
			word |= mask
		}
		p.n += uint64(bits.OnesCount64(word) - bits.OnesCount64(p.words[w]))
		p.words[w] = word
		p.used &^= 1 << w
		if word != 0 {
			p.used |= 1 << w
		}
	}
}

func (p *page) count(first, end uint64) uint64 {
	if end-first == pageSize {
		return p.n
	}
	n := 0
	for w := first / 64; w*64 < end; w++ {
		n += bits.OnesCount64(p.words[w] & wordMask(w, first, end))
	}
	return uint64(n)
}

// nextMember returns the first member at or after from, else pageSize.
func (p *page) nextMember(from uint64) uint64 {
	w := from / 64
	if rest := p.words[w] >> (from % 64); rest != 0 {
		return from + uint64(bits.TrailingZeros64(rest))
	}
	later := p.used >> (w + 1) << (w + 1)
	if later == 0 {
		return pageSize
	}
	w = uint64(bits.TrailingZeros64(later))
	return w*64 + uint64(bits.TrailingZeros64(p.words[w]))
}

// nextGap returns the first non-member at or after from, else pageSize.
func (p *page) nextGap(from uint64) uint64 {
	for ; from < pageSize; from = from&^63 + 64 {
		if rest := ^p.words[from/64] >> (from % 64); rest != 0 {
			return from + uint64(bits.TrailingZeros64(rest))
		}
	}
	return pageSize
}

// last returns the highest member.
func (p *page) last() uint64 {
	w := bits.Len64(p.used) - 1
	return uint64(w*64 + bits.Len64(p.words[w]) - 1)
}
