package diskqueue

import (
	"hash/crc32"
	"io"
	"math"
)

// A key table is a hash table on disk, from the keys of some of a segment's
// messages to their sequences. Finding a key reads one slot and one bucket.
const (
	tableHeaderLen = preambleLen + 5*8 + 4 + checksumLen
	bucketSlotLen  = 8 // where a bucket starts, and its checksum
	postingLen     = 12

	bucketPostings = 64 // on average
	// maxPostings ends a table, and so bounds the memory in which one is made.
	maxPostings = 1 << 19
	// maxTableSpan is how many sequences a posting can tell apart.
	maxTableSpan = math.MaxUint32
)

// A posting says that the messages of [first, end), counted from the start of
// their table, have a key with some hash.
type posting struct{ hash, first, end uint32 }

// A keyTable is the header of one.
type keyTable struct {
	edition  uint64 // of its segment
	run             // the sequences that it covers
	messages uint64 // how many of those were read
	reached  int64  // the segment's bytes up to here are in it or in earlier tables
	postings int

	position int64  // in the file
	sum      uint32 // of the header
}

func (t *keyTable) buckets() int      { return t.postings/bucketPostings + 1 }
func (t *keyTable) slotsAt() int64    { return t.position + tableHeaderLen }
func (t *keyTable) postingsAt() int64 { return t.slotsAt() + int64(t.buckets())*bucketSlotLen + 4 }
func (t *keyTable) endsAt() int64     { return t.postingsAt() + int64(t.postings)*postingLen }

// bucketOf depends on the edition, so that no key shares a bucket with a very
// common one in every segment.
func (t *keyTable) bucketOf(hash uint32) int {
	const goldenRatio = 0x9E3779B1
	return int(uint64((hash^uint32(t.edition))*goldenRatio) * uint64(t.buckets()) >> 32)
}

// bucketSum depends on the table and the bucket's number, so that neither zeros
// nor another bucket can pass for an empty one.
func (t *keyTable) bucketSum(n int, postings []byte) uint32 {
	return crc32.Update(t.sum+uint32(n), castagnoli, postings)
}

// encode returns the whole table. Postings with one hash keep their order.
func (t *keyTable) encode(postings []posting) []byte {
	t.postings = len(postings)
	b := appendPreamble(make([]byte, 0, t.endsAt()-t.position), keysMagic)
	for _, v := range []uint64{t.edition, t.first, t.end, t.messages, uint64(t.reached)} {
		b = be.AppendUint64(b, v)
	}
	b = be.AppendUint32(b, uint32(t.postings))
	t.sum = checksum(b[preambleLen:])
	b = be.AppendUint32(b, t.sum)

	// A counting sort: next is where each bucket starts, and afterwards where it ends.
	next := make([]uint32, t.buckets()+1)
	for _, p := range postings {
		next[t.bucketOf(p.hash)+1]++
	}
	for n := range t.buckets() {
		next[n+1] += next[n]
	}
	sorted := b[t.postingsAt()-t.position : cap(b)]
	for _, p := range postings {
		n := t.bucketOf(p.hash)
		be.AppendUint32(be.AppendUint32(be.AppendUint32(sorted[:next[n]*postingLen], p.hash), p.first), p.end)
		next[n]++
	}
	var start uint32
	for n, end := range next[:t.buckets()] {
		b = be.AppendUint32(be.AppendUint32(b, start), t.bucketSum(n, sorted[start*postingLen:end*postingLen]))
		start = end
	}
	return be.AppendUint32(b, start)[:cap(b)]
}

// readKeyTable reads the header at a position.
func readKeyTable(f io.ReaderAt, position int64) (keyTable, error) {
	b, err := readAt(f, make([]byte, tableHeaderLen), position)
	if err != nil {
		return keyTable{}, err
	}
	if len(b) < tableHeaderLen || checkPreamble(b, keysMagic) != nil || !intact(b[preambleLen:]) {
		return keyTable{}, errCorrupt
	}
	d := decoder{rest: b[preambleLen:]}
	return keyTable{d.uint64(), run{d.uint64(), d.uint64()}, d.uint64(), d.int64(), int(d.uint32()), position, d.uint32()}, nil
}

// readBuckets checks the buckets [first, end), and gives visit their postings.
func (t *keyTable) readBuckets(f io.ReaderAt, first, end int, visit func(posting)) error {
	size := (end-first)*bucketSlotLen + 4
	slots, err := readAt(f, make([]byte, size), t.slotsAt()+int64(first)*bucketSlotLen)
	if err != nil {
		return err
	} else if len(slots) < size {
		return errCorrupt
	}
	from, to := int64(be.Uint32(slots)), int64(be.Uint32(slots[size-4:]))
	if from > to || to > int64(t.postings) {
		return errCorrupt
	}
	rest, err := readAt(f, make([]byte, (to-from)*postingLen), t.postingsAt()+from*postingLen)
	if err != nil {
		return err
	}
	for n := first; n < end; n, slots = n+1, slots[bucketSlotLen:] {
		length := int64(be.Uint32(slots[bucketSlotLen:])-be.Uint32(slots)) * postingLen
		if length > int64(len(rest)) || t.bucketSum(n, rest[:length]) != be.Uint32(slots[4:]) {
			return errCorrupt
		}
		for b := rest[:length]; len(b) > 0; b = b[postingLen:] {
			visit(posting{be.Uint32(b), be.Uint32(b[4:]), be.Uint32(b[8:])})
		}
		rest = rest[length:]
	}
	return nil
}

// find returns the sequences whose messages have a key with this hash.
func (t *keyTable) find(f io.ReaderAt, hash uint32) (found runs, err error) {
	n := t.bucketOf(hash)
	err = t.readBuckets(f, n, n+1, func(p posting) {
		r := run{t.first + uint64(p.first), t.first + uint64(p.end)}
		if p.hash != hash {
			return
		} else if len(found) > 0 {
			r.first = max(r.first, found[len(found)-1].end) // a message may have a key twice
		}
		found = found.add(r)
	})
	return found, err
}
