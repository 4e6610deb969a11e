package diskqueue

import (
	"encoding/binary"
	"slices"
	"sort"
)

// A run is the sequences from first up to, but not including, end.
type run struct{ first, end uint64 }

func (r run) has(seq uint64) bool { return r.first <= seq && seq < r.end }

// runs is a set of sequences, as ascending runs that neither touch nor are empty.
type runs []run

// add adds r, which lies above all the rest.
func (rs runs) add(r run) runs {
	switch n := len(rs); {
	case r.first >= r.end:
	case n > 0 && rs[n-1].end == r.first:
		rs[n-1].end = r.end
	default:
		rs = append(rs, r)
	}
	return rs
}

// from returns the runs that end above seq.
func (rs runs) from(seq uint64) runs {
	return rs[sort.Search(len(rs), func(i int) bool { return rs[i].end > seq }):]
}

// remove takes out the sequences of r, and reports whether there were any.
func (rs runs) remove(r run) (runs, bool) {
	i := len(rs) - len(rs.from(r.first))
	j := i
	for j < len(rs) && rs[j].first < r.end {
		j++
	}
	if i == j || r.first >= r.end {
		return rs, false
	}
	ends := make(runs, 0, 2).add(run{rs[i].first, r.first}).add(run{r.end, rs[j-1].end})
	return slices.Replace(rs, i, j, ends...), true
}

func (rs runs) count() (n uint64) {
	for _, r := range rs {
		n += r.end - r.first
	}
	return n
}

// countIn returns how many of the sequences are in r.
func (rs runs) countIn(r run) (n uint64) {
	for _, held := range rs.from(r.first) {
		if held.first >= r.end {
			break
		}
		n += min(held.end, r.end) - max(held.first, r.first)
	}
	return n
}

func (rs runs) append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(rs)))
	var end uint64
	for _, r := range rs {
		b = binary.AppendUvarint(b, r.first-end)
		b = binary.AppendUvarint(b, r.end-r.first)
		end = r.end
	}
	return b
}

func (d *decoder) runs() (rs runs) {
	var end uint64
	for n := d.uvarint(); n > 0 && !d.bad; n-- {
		first := end + d.uvarint()
		r := run{first, first + d.uvarint()}
		d.bad = d.bad || r.first < end || r.end <= r.first
		rs, end = rs.add(r), r.end
	}
	return rs
}
