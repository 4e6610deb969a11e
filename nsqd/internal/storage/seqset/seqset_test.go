package seqset

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

func runs(s *Set, from, to uint64) (all [][2]uint64) {
	for first, end := range s.Ranges(from, to) {
		all = append(all, [2]uint64{first, end})
	}
	return all
}

func checkInvariant(t *testing.T, s *Set) {
	t.Helper()
	var n uint64
	pages := 0
	for i, sp := range s.spans {
		members := sp.count(sp.first, sp.end)
		if n += members; sp.page != nil {
			pages++
		}
		if members == 0 || sp.page != nil && members == pageSize {
			t.Fatalf("span %d has %d members", i, members)
		}
		if i > 0 {
			prev := s.spans[i-1]
			if prev.end > sp.first || prev.end == sp.first && prev.page == nil && sp.page == nil {
				t.Fatalf("span %v follows %v", sp, prev)
			}
		}
	}
	if n != s.n || pages != s.pages {
		t.Fatalf("counted %d members and %d pages, spans hold %d and %d", s.n, s.pages, n, pages)
	}
}

func TestRanges(t *testing.T) {
	type ranges = [][2]uint64
	for _, tc := range []struct {
		name              string
		add, remove, want ranges
	}{
		{"empty and backward ranges do nothing", ranges{{5, 5}, {9, 3}}, ranges{{0, 9}}, nil},
		{"touching runs join", ranges{{1, 3}, {5, 7}, {3, 5}}, nil, ranges{{1, 7}}},
		{"removal splits", ranges{{1, 9}}, ranges{{4, 6}}, ranges{{1, 4}, {6, 9}}},
		{"removal crosses runs", ranges{{1, 3}, {4, 5}, {6, 9}}, ranges{{2, 7}}, ranges{{1, 2}, {7, 9}}},
		{"nothing lies past the limit", ranges{{Limit - 1, math.MaxUint64}}, nil, ranges{{Limit - 1, Limit}}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var s Set
			for _, r := range tc.add {
				s.Add(r[0], r[1])
			}
			for _, r := range tc.remove {
				s.Remove(r[0], r[1])
			}
			if got := runs(&s, 0, math.MaxUint64); !slices.Equal(got, tc.want) {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

// bools is the naive model of a set.
type bools []bool

func (b bools) runs(from, to uint64) (all [][2]uint64, n int) {
	for seq := from; seq < to; seq++ {
		if !b[seq] {
			continue
		}
		if n++; len(all) == 0 || all[len(all)-1][1] != seq {
			all = append(all, [2]uint64{seq, seq})
		}
		all[len(all)-1][1]++
	}
	return all, n
}

func TestAgainstModel(t *testing.T) {
	const size = 4 * pageSize
	for seed := range uint64(8) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var s Set
		model := make(bools, size)
		for step := range 2000 {
			length := 1 + rng.Uint64N(3)
			if rng.IntN(50) == 0 {
				length = rng.Uint64N(2 * pageSize)
			}
			first := rng.Uint64N(size)
			end, member := min(first+length, size), rng.IntN(2) == 0
			if s.Has(first) != model[first] {
				t.Fatalf("seed %d, step %d: Has(%d) is wrong", seed, step, first)
			}
			if member {
				s.Add(first, end)
			} else {
				s.Remove(first, end)
			}
			for seq := first; seq < end; seq++ {
				model[seq] = member
			}
			checkInvariant(t, &s)
			if step%40 == 0 {
				compare(t, &s, model, first, first+rng.Uint64N(size-first))
			}
		}
	}
}

func compare(t *testing.T, s *Set, model bools, from, to uint64) {
	t.Helper()
	if want, n := model.runs(from, to); !slices.Equal(runs(s, from, to), want) || s.Count(from, to) != n {
		t.Fatalf("[%d, %d) has %d members in %v, want %d in %v", from, to, s.Count(from, to), runs(s, from, to), n, want)
	}
	want, n := model.runs(0, uint64(len(model)))
	lowest, ok := s.Min()
	highest, _ := s.Max()
	if s.Len() != n || ok != (n > 0) || ok && (lowest != want[0][0] || highest != want[len(want)-1][1]-1) {
		t.Fatalf("%d members from %d to %d, want %v", s.Len(), lowest, highest, want)
	}
	var decoded, union Set
	if rest, err := decoded.Decode(append(s.Append(nil), 7)); err != nil || !slices.Equal(rest, []byte{7}) {
		t.Fatalf("Decode left %v, %v", rest, err)
	}
	union.Union(s)
	for name, c := range map[string]*Set{"clone": s.Clone(), "decoded": &decoded, "union": &union} {
		if got := runs(c, 0, Limit); !slices.Equal(got, want) {
			t.Fatalf("%s is %v, want %v", name, got, want)
		}
		c.Remove(from, to) // must not reach s
	}
}

func TestMemory(t *testing.T) {
	for _, tc := range []struct {
		name                 string
		length, stride, upTo uint64
		maxBytes             uintptr
	}{
		{"a backlog is one span", 1 << 30, 1 << 30, 1 << 40, 24},
		{"every eighth is under two bits each", 1, 8, 1 << 20, 1 << 20 / 4},
		{"sparse members take no pages", 1, 1 << 20, 1 << 30, 64 << 10},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var s Set
			for seq := uint64(0); seq < tc.upTo; seq += tc.stride {
				s.Add(seq, seq+tc.length)
			}
			bytes := uintptr(cap(s.spans)) * unsafe.Sizeof(span{})
			for _, sp := range s.spans {
				if sp.page != nil {
					bytes += unsafe.Sizeof(page{})
				}
			}
			if bytes > tc.maxBytes {
				t.Errorf("%d bytes, want at most %d", bytes, tc.maxBytes)
			}
			for first, end := range s.All() {
				s.Remove(first, end)
			}
			if s.Len() != 0 || cap(s.spans) > shortList {
				t.Errorf("emptied, it has %d members and room for %d spans", s.Len(), cap(s.spans))
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	var s Set
	f.Add(s.Append(nil))
	for seq := uint64(4000); seq < 4200; seq += 3 {
		s.Add(seq, seq+2)
	}
	s.Add(1<<40, Limit)
	f.Add(s.Append(nil))
	f.Add([]byte{1})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1, 9, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		var s, again Set
		if _, err := s.Decode(data); err != nil {
			if !errors.Is(err, ErrMalformed) || s.Len() != 0 {
				t.Fatalf("error %v left %d members", err, s.Len())
			}
			return
		}
		checkInvariant(t, &s)
		if _, err := again.Decode(s.Append(nil)); err != nil || !slices.Equal(runs(&s, 0, Limit), runs(&again, 0, Limit)) {
			t.Fatalf("the set does not survive its encoding: %v", err)
		}
	})
}
