package diskqueue

import (
	"fmt"
	"hash/crc32"
)

// An Entry is one publish: messages that share a time and tags, and that are
// stored all or none. A large one takes several joined records, so that reading
// one message never means reading the whole publish.
type Entry struct {
	Time   int64  // raised, if need be, to that of the entry before it
	Tags   []byte // opaque to the log
	Count  int    // at least 1
	Bodies []byte // Count times a big-endian uint32 size and that many bytes, as in MPUB
	Body   []byte // instead of Bodies, when Count is 1
	Joined bool   // atomic with the next entry of the same Append, also across a crash
}

// A fragment is those of an entry's messages that share a record.
type fragment struct {
	Entry
	whole run // the entry's sequences, if it has tags and other fragments
}

// Offsets in a record's header. The tags follow it, and then the bodies.
const (
	atHeaderSum  = 0 // of the rest of the header, salted
	atKind       = 4
	atFlags      = 5 // two bytes of zeros follow
	atLength     = 8 // of tags and bodies
	atPayloadSum = 12
	atFirst      = 16
	atTime       = 24
	atCount      = 32
	atTagsLen    = 36

	recordHeaderLen = 40
)

const (
	// kindMessages is the only kind of record. The value is rare in text,
	// which speeds the search for a header after damage.
	kindMessages = 0xF5
	flagJoined   = 1
	flagFragment = 2 // the tags start with the first sequence and the count of the whole entry

	wholeLen = 8 + 4

	// Each fragment repeats its entry's tags, so it has tagsShare times as much in bodies.
	tagsShare = 16

	sizeLen = 4 // of the size before each body

	// MaxAppendBytes limits the records of one Append, which are built in memory.
	MaxAppendBytes = 1 << 30

	// hotBytes is how much is copied before it is checksummed: little enough
	// to be still in the processor's nearest cache.
	hotBytes = 16 << 10
)

func (e *Entry) single() bool { return e.Count == 1 && len(e.Bodies) == 0 }

// cut takes the messages of one record from the front of e, which is valid and
// is what remains of an entry with the sequences whole.
func (e *Entry) cut(whole run) fragment {
	f := fragment{Entry: *e}
	if least := max(pointSpacing, tagsShare*len(e.Tags)); len(e.Bodies) >= 2*least {
		n := 0
		for f.Count = 0; n < least; f.Count++ {
			n += sizeLen + int(be.Uint32(e.Bodies[n:]))
		}
		f.Bodies = e.Bodies[:n]
	}
	e.Count, e.Bodies = e.Count-f.Count, e.Bodies[len(f.Bodies):]
	f.setWhole(whole)
	return f
}

func (f *fragment) setWhole(whole run) {
	if len(f.Tags) > 0 && uint64(f.Count) < whole.end-whole.first {
		f.whole = whole
	}
}

// size returns the size of a valid entry's records.
func (e *Entry) size() (n int) {
	for rest := *e; rest.Count > 0; {
		f := rest.cut(run{0, uint64(e.Count)})
		n += f.recordLen()
	}
	return n
}

func (f *fragment) tagsLen() int {
	if f.whole == (run{}) {
		return len(f.Tags)
	}
	return wholeLen + len(f.Tags)
}

func (f *fragment) recordLen() int {
	if f.single() {
		return recordHeaderLen + f.tagsLen() + sizeLen + len(f.Body)
	}
	return recordHeaderLen + f.tagsLen() + len(f.Bodies)
}

// Validate checks that e holds as many messages as it counts.
func (e *Entry) Validate() error {
	if e.single() || e.Count > 0 && len(e.Body) == 0 && framed(e.Bodies, uint64(e.Count)) {
		return nil
	}
	return fmt.Errorf("diskqueue: an entry does not hold the %d messages that it counts", e.Count)
}

// framed reports whether bodies is exactly count sized bodies.
func framed(bodies []byte, count uint64) bool {
	at, end := uint64(0), uint64(len(bodies))
	for ; count > 0 && at+sizeLen <= end; count-- {
		at += sizeLen + uint64(be.Uint32(bodies[at:]))
	}
	return count == 0 && at == end
}

// A record is the bytes of one, from its header on.
type record []byte

func (r record) len() int64     { return recordHeaderLen + int64(be.Uint32(r[atLength:])) }
func (r record) first() uint64  { return be.Uint64(r[atFirst:]) }
func (r record) count() uint64  { return uint64(be.Uint32(r[atCount:])) }
func (r record) end() uint64    { return r.first() + r.count() }
func (r record) time() int64    { return int64(be.Uint64(r[atTime:])) }
func (r record) joined() bool   { return r[atFlags]&flagJoined != 0 }
func (r record) tagsLen() int64 { return int64(be.Uint32(r[atTagsLen:])) }

func (r record) isFragment() bool { return r[atFlags]&flagFragment != 0 }

// tags returns the tags of r's entry, or nil, and that entry's sequences.
func (r record) tags() (tags []byte, whole run) {
	end := recordHeaderLen + r.tagsLen()
	switch tags = r[recordHeaderLen:end:end]; {
	case r.isFragment():
		first := be.Uint64(tags)
		return tags[wholeLen:], run{first, first + uint64(be.Uint32(tags[8:]))}
	case len(tags) == 0:
		tags = nil
	}
	return tags, run{r.first(), r.end()}
}

// headerSum depends on the log's salt and on the record's place in its file, so
// no body can pose as a record: not even one that holds a copy of this log.
func (r record) headerSum(salt uint32, offset int64) uint32 {
	return crc32.Update(salt^uint32(offset), castagnoli, r[atKind:recordHeaderLen])
}

// place makes r valid at an offset of a log's file.
func (r record) place(salt uint32, offset int64) {
	be.PutUint32(r[atHeaderSum:], r.headerSum(salt, offset))
}

func (r record) headerValid(salt uint32, offset int64) bool {
	return r[atKind] == kindMessages && be.Uint32(r[atHeaderSum:]) == r.headerSum(salt, offset) &&
		r.len() <= MaxAppendBytes && recordHeaderLen+r.tagsLen() <= r.len() && r.first() <= r.end() &&
		(!r.isFragment() || r.tagsLen() > wholeLen)
}

// payloadValid checks a whole record whose header is valid.
func (r record) payloadValid() bool {
	return be.Uint32(r[atPayloadSum:]) == checksum(r[recordHeaderLen:]) &&
		framed(r[recordHeaderLen+r.tagsLen():], r.count())
}

// A placement is what a record takes from its log rather than from its Entry.
type placement struct {
	salt   uint32
	offset int64
	first  uint64
	time   int64
	joined bool
}

// encode builds f's record at the start of dst, and returns it.
func (f *fragment) encode(dst []byte, at placement) record {
	r := record(dst[:f.recordLen()])
	payload := r[recordHeaderLen:]
	be.PutUint32(r[atKind:], kindMessages<<24)
	if at.joined {
		r[atFlags] |= flagJoined
	}
	filled, rest := f.tagsLen(), f.Bodies
	if f.whole != (run{}) {
		r[atFlags] |= flagFragment
		be.PutUint64(payload, f.whole.first)
		be.PutUint32(payload[8:], uint32(f.whole.end-f.whole.first))
	}
	copy(payload[filled-len(f.Tags):], f.Tags)
	if f.single() {
		be.PutUint32(payload[filled:], uint32(len(f.Body)))
		filled, rest = filled+sizeLen, f.Body
	}
	var sum uint32
	for summed := 0; summed < len(payload); summed = filled {
		n := copy(payload[filled:], rest[:min(len(rest), hotBytes)])
		filled, rest = filled+n, rest[n:]
		sum = crc32.Update(sum, castagnoli, payload[summed:filled])
	}

	be.PutUint32(r[atLength:], uint32(len(payload)))
	be.PutUint32(r[atPayloadSum:], sum)
	be.PutUint64(r[atFirst:], at.first)
	be.PutUint64(r[atTime:], uint64(at.time))
	be.PutUint32(r[atCount:], uint32(f.Count))
	be.PutUint32(r[atTagsLen:], uint32(f.tagsLen()))
	r.place(at.salt, at.offset)
	return r
}
