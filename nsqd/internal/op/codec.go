package op

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/pkg/protocol"
)

// ErrMalformed means that bytes are not what Encode makes.
var ErrMalformed = errors.New("malformed op")

// An op is its kind, its topic, and its fields. docs/storage-format.md has the layout.
const (
	kindAppend = iota + 1
	kindCreateTopic
	kindDeleteTopic
	kindPrepare
	kindAbort
	kindRelease
	kindVoid
	kindSetFlags
	kindSnapshot
	kindProgress
	kindDeleteChannel
	kindSeal
	kindFree
	kindExpire
	kindCompact
	kindRestore
	kindRestoreMarks
	kindCancel
	kindPurge
	kindUnseal
	kindBarrier
)

// maxSeq leaves any sum of sequences and counts far from overflowing.
const maxSeq = 1 << 62

// Encode appends an op, with the name of its topic, to dst.
func Encode(dst []byte, topic string, o Op) []byte {
	start := func(kind byte) encoder { return encoder(append(dst, kind)).text(topic) }
	switch o := o.(type) {
	case *Append:
		return start(kindAppend).flags(o.Seal, o.Release).number(o.Log).batch(&o.Batch)
	case CreateTopic:
		return start(kindCreateTopic).number(o.Log)
	case DeleteTopic:
		return start(kindDeleteTopic)
	case Prepare:
		return start(kindPrepare).text(o.Token).entry(&o.Entry)
	case Abort:
		return start(kindAbort).text(o.Token).number(uint64(o.Time))
	case Release:
		return start(kindRelease).number(o.Mark)
	case Void:
		return start(kindVoid).number(o.First).number(o.End)
	case SetFlags:
		e := start(kindSetFlags).flags(o.Paused, o.Dead).number(uint64(o.ProvisionalUntil))
		for _, name := range o.Expected {
			e = e.text(name)
		}
		return e.text("")
	case Snapshot:
		e := start(kindSnapshot).text(o.Channel)
		for frame := range o.Frames {
			e = e.flags(true, false).field(frame)
		}
		return e.flags(false, false)
	case Progress:
		return start(kindProgress).text(o.Channel).number(uint64(o.Offset)).field(o.Frame)
	case DeleteChannel:
		return start(kindDeleteChannel).text(o.Channel)
	case Seal:
		return start(kindSeal)
	case Free:
		return o.Seqs.Append(start(kindFree).flags(o.KeepCancels, false))
	case Expire:
		return start(kindExpire).number(uint64(o.IDs)).number(uint64(o.Staged)).number(uint64(o.Ended))
	case Compact:
		return start(kindCompact).flags(o.All, false)
	case Cancel:
		return o.Seqs.Append(start(kindCancel).flags(o.Erase, false).number(o.Log))
	case Unseal:
		return start(kindUnseal)
	case Barrier:
		return start(kindBarrier)
	case Purge:
		return start(kindPurge)
	case Restore:
		return start(kindRestore).flags(o.Seal, false).number(o.Log).batch(&o.Batch)
	case RestoreMarks:
		return start(kindRestoreMarks).flags(o.Reset, false).field(o.Frame)
	}
	panic(fmt.Sprintf("op: %T has no encoding", o))
}

// An encoder is the bytes so far.
type encoder []byte

func (e encoder) number(n uint64) encoder { return binary.AppendUvarint(e, n) }
func (e encoder) field(b []byte) encoder  { return append(e.number(uint64(len(b))), b...) }
func (e encoder) text(s string) encoder   { return append(e.number(uint64(len(s))), s...) }

// flags appends a byte with two bits.
func (e encoder) flags(low, high bool) encoder {
	var b byte
	if low {
		b |= 1
	}
	if high {
		b |= 2
	}
	return append(e, b)
}

func (e encoder) batch(b *diskqueue.Batch) encoder {
	e = e.number(b.First).number(b.IDBase).number(uint64(len(b.Entries)))
	for i := range b.Entries {
		e = e.entry(&b.Entries[i])
	}
	return e
}

func (e encoder) entry(entry *diskqueue.Entry) encoder {
	single := len(entry.Bodies) == 0
	e = e.flags(entry.Joined, single).number(uint64(entry.Time)).number(uint64(entry.Count)).field(entry.Tags)
	if single {
		return e.field(entry.Body)
	}
	return e.field(entry.Bodies)
}

// Decode parses the op at the start of src, and returns the bytes after it. The
// op points into src. Its names and its messages' sizes have been checked.
func Decode(src []byte) (topic string, o Op, rest []byte, err error) {
	d := decoder{rest: src}
	kind := d.byte()
	topic = d.name()
	if o = d.op(kind); d.bad || o == nil {
		return "", nil, nil, ErrMalformed
	}
	return topic, o, d.rest, nil
}

// Each gives visit the ops that src is made of, until the first error.
func Each(src []byte, visit func(topic string, o Op) error) error {
	for len(src) > 0 {
		topic, o, rest, err := Decode(src)
		if err == nil {
			err = visit(topic, o)
		}
		if src = rest; err != nil {
			return err
		}
	}
	return nil
}

// A decoder takes fields from the front of some bytes. Once those are wrong it
// returns zeros, and is bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) op(kind byte) Op {
	switch kind {
	case kindAppend:
		seal, release := d.flags()
		return &Append{Seal: seal, Release: release, Log: d.number(), Batch: d.batch()}
	case kindCreateTopic:
		log := d.number()
		d.require(log != 0)
		return CreateTopic{log}
	case kindDeleteTopic:
		return DeleteTopic{}
	case kindPrepare:
		return Prepare{Token: string(d.field()), Entry: d.entry()}
	case kindAbort:
		return Abort{Token: string(d.field()), Time: int64(d.number())}
	case kindRelease:
		return Release{d.seq()}
	case kindVoid:
		o := Void{d.seq(), d.seq()}
		d.require(o.First <= o.End)
		return o
	case kindSetFlags:
		return SetFlags{d.topicFlags()}
	case kindSnapshot:
		return Snapshot{d.name(), slices.Values(d.frames())}
	case kindProgress:
		return Progress{d.name(), int64(d.number()), d.field()}
	case kindDeleteChannel:
		return DeleteChannel{d.name()}
	case kindSeal:
		return Seal{}
	case kindFree:
		keep, _ := d.flags()
		return Free{KeepCancels: keep, Seqs: d.seqs()}
	case kindExpire:
		return Expire{int64(d.number()), int64(d.number()), int64(d.number())}
	case kindCompact:
		all, _ := d.flags()
		return Compact{all}
	case kindCancel:
		erase, _ := d.flags()
		return Cancel{Erase: erase, Log: d.number(), Seqs: d.seqs()}
	case kindUnseal:
		return Unseal{}
	case kindBarrier:
		return Barrier{}
	case kindPurge:
		return Purge{}
	case kindRestore:
		seal, _ := d.flags()
		return Restore{Seal: seal, Log: d.number(), Batch: d.batch()}
	case kindRestoreMarks:
		reset, _ := d.flags()
		return RestoreMarks{Reset: reset, Frame: d.field()}
	}
	return nil
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.bad = nil, true
	}
}

func (d *decoder) take(n uint64) []byte {
	if d.require(n <= uint64(len(d.rest))); d.bad {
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

func (d *decoder) flags() (low, high bool) {
	b := d.byte()
	d.require(b < 4)
	return b&1 != 0, b&2 != 0
}

func (d *decoder) number() uint64 {
	v, n := binary.Uvarint(d.rest)
	if d.require(n > 0 && v <= math.MaxInt64); d.bad {
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) seq() uint64 {
	seq := d.number()
	d.require(seq < maxSeq)
	return seq
}

func (d *decoder) seqs() *seqset.Set {
	seqs := new(seqset.Set)
	rest, err := seqs.Decode(d.rest)
	d.rest = rest
	d.require(err == nil)
	return seqs
}

func (d *decoder) field() []byte { return d.take(d.number()) }

func (d *decoder) name() string {
	name := string(d.field())
	d.require(protocol.ValidName(name))
	return name
}

func (d *decoder) topicFlags() (f Flags) {
	f.Paused, f.Dead = d.flags()
	f.ProvisionalUntil = int64(d.number())
	for len(d.rest) > 0 && d.rest[0] != 0 {
		f.Expected = append(f.Expected, d.name())
	}
	d.byte()
	return f
}

func (d *decoder) frames() (frames [][]byte) {
	for more, _ := d.flags(); more; more, _ = d.flags() {
		frames = append(frames, d.field())
	}
	return frames
}

func (d *decoder) batch() diskqueue.Batch {
	b := diskqueue.Batch{First: d.seq(), IDBase: d.number()}
	d.require(b.First > 0)
	for n := d.number(); n > 0 && !d.bad; n-- {
		b.Entries = append(b.Entries, d.entry())
	}
	return b
}

func (d *decoder) entry() (e diskqueue.Entry) {
	joined, single := d.flags()
	e = diskqueue.Entry{Joined: joined, Time: int64(d.number()), Count: int(min(d.number(), math.MaxInt32)), Tags: d.field()}
	if single {
		e.Body = d.field()
	} else {
		e.Bodies = d.field()
	}
	d.require(e.Validate() == nil)
	return e
}
