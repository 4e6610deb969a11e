package relay

import (
	"regexp"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Batch is plain publishes, or else one reply or step of a transaction. Each gets its result.
type Batch struct {
	Target
	Publishes []broker.Publish
	// Atomic stores all or none. Fatal, unless nil, picks the refusals behind which nothing is stored.
	Atomic bool
	Fatal  func(error) bool
}

// Repeatable reports whether sending the batch twice stores it once.
func (b *Batch) Repeatable() bool {
	for i := range b.Publishes {
		o := b.Publishes[i].Options
		if o == nil || o.Dedup+o.Prepare+o.Commit+o.Abort == "" {
			return false
		}
	}
	return true
}

func (e encoder) batch(b *Batch) encoder {
	var harmless causeSet // an error that has none of the causes is fatal, if any is
	if b.Fatal != nil {
		harmless = causesWith(func(cause error) bool { return !b.Fatal(cause) })
	}
	e = e.target(b.Target).bool(b.Atomic).bool(b.Fatal != nil).number(uint64(harmless)).int(len(b.Publishes))
	var last *broker.PublishOptions
	for i := range b.Publishes {
		p := &b.Publishes[i]
		if e = e.int(p.Count).bytes(p.Body).bytes(p.Bodies).bool(p.Options != last); p.Options != last {
			e, last = e.options(p.Options), p.Options
		}
	}
	return e
}

func (d *decoder) batch() *Batch {
	b := &Batch{Target: d.target(), Atomic: d.bool()}
	if stops, harmless := d.bool(), causeSet(d.number()); stops {
		b.Fatal = func(err error) bool { return causesOf(err)&harmless == 0 }
	}
	var last *broker.PublishOptions
	n := d.length()
	for b.Publishes = make([]broker.Publish, 0, min(n, 4096)); n > 0 && !d.bad; n-- {
		p := broker.Publish{Count: d.int(), Body: d.bytes(), Bodies: d.bytes()}
		if d.bool() {
			last = d.options()
		}
		p.Options = last
		entry := diskqueue.Entry{Count: p.Count, Body: p.Body, Bodies: p.Bodies}
		d.require(entry.Validate() == nil && (p.Plain() || n == 1 && len(b.Publishes) == 0))
		b.Publishes = append(b.Publishes, p)
	}
	d.require(len(b.Publishes) > 0)
	return b
}

func (e encoder) options(o *broker.PublishOptions) encoder {
	if e = e.bool(o != nil); o == nil {
		return e
	}
	e = e.texts(o.Keys).texts(o.To).bool(o.Mandatory).number(uint64(o.Defer))
	e = e.text(o.Dedup).text(o.Prepare).text(o.Commit).text(o.Abort).text(o.ReplyTo).text(o.Corr)
	e = e.number(uint64(o.Priority - protocol.PriorityLow))
	if e = e.bool(o.ToPattern != nil); o.ToPattern != nil {
		e = e.text(o.ToPattern.String())
	}
	if e = e.bool(!o.At.IsZero()); !o.At.IsZero() {
		e = e.number(uint64(o.At.UnixNano()))
	}
	if e = e.bool(o.Reply != nil); o.Reply != nil {
		e = e.number(uint64(*o.Reply))
	}
	e = e.int(len(o.Headers))
	for name, values := range o.Headers {
		e = e.text(name).texts(values)
	}
	return e
}

func (d *decoder) options() *broker.PublishOptions {
	if !d.bool() {
		return nil
	}
	o := &broker.PublishOptions{
		Keys: d.list(d.text), To: d.list(d.name), Mandatory: d.bool(), Defer: time.Duration(d.number()),
		Dedup: d.text(), Prepare: d.text(), Commit: d.text(), Abort: d.text(), ReplyTo: d.text(), Corr: d.text(),
	}
	aboveLow := d.number()
	d.require(aboveLow <= uint64(protocol.PriorityHigh-protocol.PriorityLow))
	o.Priority = protocol.PriorityLow + protocol.Priority(aboveLow)
	d.require(o.Defer >= 0 && (o.ReplyTo == "" || protocol.ValidName(o.ReplyTo)))
	if d.bool() {
		var err error
		o.ToPattern, err = regexp.Compile(d.text())
		d.require(err == nil)
	}
	if d.bool() {
		o.At = time.Unix(0, int64(d.number())).UTC()
	}
	if d.bool() {
		o.Reply = new(protocol.ID(d.number()))
	}
	for n := d.length(); n > 0 && !d.bad; n-- {
		if o.Headers == nil {
			o.Headers = make(map[string][]string)
		}
		name := d.text()
		o.Headers[name] = d.list(d.text)
	}
	return o
}

func (e encoder) results(publishes []broker.Publish) encoder {
	for i := range publishes {
		p := &publishes[i]
		e = e.number(uint64(p.ID)).int(p.Stored).bool(p.Duplicate).failure(p.Err)
	}
	return e
}

func (d *decoder) results(publishes []broker.Publish) {
	for i := range publishes {
		p := &publishes[i]
		p.ID, p.Stored, p.Duplicate, p.Err = protocol.ID(d.number()), d.int(), d.bool(), d.failure()
	}
}
