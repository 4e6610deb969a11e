package op

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// ErrMalformed means that bytes are not what Encode makes.
var ErrMalformed = errors.New("malformed op")

// docs/storage-format.md has the layout.
const (
	kindAppend = 1

	flagSeal    = 1 << 0
	flagRelease = 1 << 1

	flagJoined = 1 << 0
	flagSingle = 1 << 1 // the entry has a Body, and no Bodies
)

// Encode appends an op, with the name of its topic, to dst.
func Encode(dst []byte, topic string, o *Append) []byte {
	dst = appendField(append(dst, kindAppend), topic)
	dst = append(dst, flag(o.Seal, flagSeal)|flag(o.Release, flagRelease))
	for _, n := range [...]uint64{o.Log, o.First, o.IDBase, uint64(len(o.Entries))} {
		dst = binary.AppendUvarint(dst, n)
	}
	for i := range o.Entries {
		dst = appendEntry(dst, &o.Entries[i])
	}
	return dst
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func appendEntry(dst []byte, e *diskqueue.Entry) []byte {
	single := len(e.Bodies) == 0
	dst = append(dst, flag(e.Joined, flagJoined)|flag(single, flagSingle))
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(e.Time)), uint64(e.Count))
	dst = appendField(dst, e.Tags)
	if single {
		return appendField(dst, e.Body)
	}
	return appendField(dst, e.Bodies)
}

// Decode parses the op at the start of src, and returns the bytes after it.
// The op points into src.
func Decode(src []byte) (topic string, o *Append, rest []byte, err error) {
	d := decoder{rest: src}
	d.bad = d.byte() != kindAppend
	topic = string(d.field())
	flags := d.byte()
	o = &Append{Log: d.number(), Seal: flags&flagSeal != 0, Release: flags&flagRelease != 0}
	o.First, o.IDBase = d.number(), d.number()
	for n := d.number(); n > 0 && !d.bad; n-- {
		o.Entries = append(o.Entries, d.entry())
	}
	if d.bad {
		return "", nil, nil, ErrMalformed
	}
	return topic, o, d.rest, nil
}

// A decoder takes fields from the front of some bytes. Past their end it
// returns zeros and sets bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.rest, d.bad = nil, true
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) byte() byte {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) number() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > math.MaxInt64 {
		d.rest, d.bad = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) field() []byte { return d.take(d.number()) }

func (d *decoder) entry() diskqueue.Entry {
	flags := d.byte()
	e := diskqueue.Entry{Joined: flags&flagJoined != 0, Time: int64(d.number())}
	e.Count, e.Tags = int(min(d.number(), math.MaxInt32)), d.field()
	if flags&flagSingle != 0 {
		e.Body = d.field()
	} else {
		e.Bodies = d.field()
	}
	return e
}
