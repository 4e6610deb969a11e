package relay

import (
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/pkg/protocol"
)

// An encoder is the bytes so far. Numbers are uvarints, and all else has its length first.
type encoder []byte

func (e encoder) number(n uint64) encoder { return binary.AppendUvarint(e, n) }
func (e encoder) int(n int) encoder       { return e.number(uint64(n)) }
func (e encoder) bytes(b []byte) encoder  { return append(e.int(len(b)), b...) }
func (e encoder) text(s string) encoder   { return append(e.int(len(s)), s...) }
func (e encoder) target(t Target) encoder { return e.text(t.Topic).number(t.List) }

func (e encoder) bool(b bool) encoder {
	if b {
		return e.number(1)
	}
	return e.number(0)
}

func (e encoder) texts(list []string) encoder {
	e = e.int(len(list))
	for _, s := range list {
		e = e.text(s)
	}
	return e
}

// A decoder reads what an encoder wrote. After a fault it returns zeros.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.bad = nil, true
	}
}

func (d *decoder) err() error {
	if d.bad {
		return framing.ErrMalformed
	}
	return nil
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if d.require(size > 0); d.bad {
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// upTo reads a number that may not pass limit.
func (d *decoder) upTo(limit int) int {
	n := d.number()
	if d.require(n <= uint64(limit)); d.bad {
		return 0
	}
	return int(n)
}

func (d *decoder) int() int   { return d.upTo(1<<31 - 1) }
func (d *decoder) bool() bool { return d.upTo(1) == 1 }

// length reads that of something which takes at least a byte for each element.
func (d *decoder) length() int {
	n := d.int()
	if d.require(n <= len(d.rest)); d.bad {
		return 0
	}
	return n
}

// bytes points into the frame.
func (d *decoder) bytes() (b []byte) {
	if n := d.length(); n > 0 {
		b, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return b
}

func (d *decoder) text() string { return string(d.bytes()) }

func (d *decoder) name() string {
	name := d.text()
	d.require(protocol.ValidName(name))
	return name
}

func (d *decoder) target() Target { return Target{d.name(), d.number()} }

// list reads what [encoder.texts] wrote.
func (d *decoder) list(element func() string) (list []string) {
	for n := d.length(); n > 0 && !d.bad; n-- {
		list = append(list, element())
	}
	return list
}

// causes has the errors that keep their meaning across a link. Each has the bit of
// its index, so new ones go at the end.
var causes = []error{
	ErrMoved, ErrOtherList, broker.ErrUnknownOutcome, broker.ErrNoLeader, broker.ErrClosed, broker.ErrDraining,
	broker.ErrDiskFull, syscall.ENOSPC, broker.ErrTopicFull, broker.ErrLimit, broker.ErrTooManyConsumers,
	broker.ErrNoRoute, broker.ErrNoTransaction, broker.ErrNoRequest, broker.ErrInvalid,
}

// A causeSet has a bit for some of causes.
type causeSet uint64

func causesWith(has func(cause error) bool) (set causeSet) {
	for i, cause := range causes {
		if has(cause) {
			set |= 1 << i
		}
	}
	return set
}

func causesOf(err error) causeSet {
	return causesWith(func(cause error) bool { return errors.Is(err, cause) })
}

// A remoteError has come over a link.
type remoteError struct {
	text   string
	causes causeSet
}

func (e remoteError) Error() string { return e.text }

func (e remoteError) Is(target error) bool {
	return e.causes&causesWith(func(cause error) bool { return cause == target }) != 0 //nolint:errorlint // errors.Is unwraps
}

func (e encoder) failure(err error) encoder {
	if e = e.bool(err != nil); err == nil {
		return e
	}
	full, _ := errors.AsType[broker.ConsumerLimitError](err)
	return e.number(uint64(causesOf(err))).text(err.Error()).int(full.Limit)
}

func (d *decoder) failure() error {
	if !d.bool() {
		return nil
	}
	set, text := causeSet(d.number()), d.text()
	if limit := d.int(); limit > 0 {
		return broker.ConsumerLimitError{Limit: limit}
	}
	return remoteError{text, set}
}
