package queue

import (
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/pkg/protocol"
)

// A level is a priority as an index. The lowest goes first.
type level uint8

const (
	high level = iota
	normal
	low
	levels
)

func levelOf(p protocol.Priority) level { return level(protocol.PriorityHigh - p) }

// priorities has the messages, unfinished or in flight, that are not of the
// normal level. Unlike keys, these are journaled.
type priorities struct{ high, low seqset.Set }

func (p *priorities) empty() bool { return p.high.Len() == 0 && p.low.Len() == 0 }

func (p *priorities) of(seq uint64) level {
	switch {
	case p.high.Has(seq):
		return high
	case p.low.Has(seq):
		return low
	}
	return normal
}

func (p *priorities) add(first, end uint64, lv level) {
	switch lv {
	case high:
		p.high.Add(first, end)
	case low:
		p.low.Add(first, end)
	}
}

func (p *priorities) remove(first, end uint64) {
	p.high.Remove(first, end)
	p.low.Remove(first, end)
}

// maxPassed is how many deliveries in a row may pass over a level that waits.
const maxPassed = 9

// shares counts, for each level, the deliveries that have passed over it since
// it had one or began to wait.
type shares [levels]int

// next returns the level whose turn it is, and for how many deliveries. That is
// none if no level waits.
func (s *shares) next(waiting [levels]bool) (top level, quota int) {
	for !waiting[top] {
		if top++; top == levels {
			return 0, 0
		}
	}
	quota = math.MaxInt
	for lv := low; lv > top; lv-- {
		if !waiting[lv] {
			continue
		}
		slack := maxPassed - s[lv]
		if slack == quota {
			slack-- // two levels can't have the same delivery
		}
		if slack <= 0 {
			return lv, 1
		}
		quota = min(quota, slack)
	}
	return top, quota
}

// count records n deliveries from one of the levels that waited.
func (s *shares) count(served level, n int, waiting [levels]bool) {
	for lv := range levels {
		if s[lv] += n; lv == served || !waiting[lv] {
			s[lv] = 0
		}
	}
}
