package broker

import (
	"errors"
	"fmt"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// recordOverhead is what a record is taken to cost beside its tags and bodies.
const recordOverhead = 64

// tagChunk is how many bytes of encoded tags a draft keeps in one buffer.
const tagChunk = 64 << 10

type appendMode struct {
	atomic  bool // all or none
	durable bool // fsync, whatever the topic's mode
	prepaid bool // max_bytes has let these bytes in already, when they were staged
	moved   bool // the messages are safe where they come from, so nothing is dropped for them
	// oversize lets in a message larger than max_bytes, unless the topic is past that.
	oversize bool
	// fatal picks the refusals behind which nothing is stored. Nil picks none.
	fatal func(error) bool
}

// stopsAt reports whether p's result keeps the rest of its batch from being stored.
func (m appendMode) stopsAt(p *Publish) bool {
	return p.Err != nil && m.fatal != nil && m.fatal(p.Err)
}

// appended is what a publish needs to know once the topic's lock is gone.
type appended struct {
	bytes      int64 // what the batch takes, or would have
	waits      bool
	recoveries uint64
}

// A draft is a batch on its way to the log.
type draft struct {
	entries []diskqueue.Entry
	records []record // one for each entry
	tags    []byte
	// firstWith finds the publish that brought a dedup id to this batch, and
	// repeats lists the later ones.
	firstWith map[string]*Publish
	repeats   []*Publish
	messages  int
	bytes     int64
}

// A record is an entry's origin, and its tags before they were encoded.
type record struct {
	publish *Publish
	meta    *meta.Meta // nil for none
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

func (d *draft) recycle() {
	clear(d.entries)
	clear(d.records)
	*d = draft{entries: d.entries[:0], records: d.records[:0], tags: d.tags[:0]}
	drafts.Put(d)
}

func (d *draft) add(p *Publish, m *meta.Meta, wall int64) {
	e := diskqueue.Entry{Time: wall, Count: p.Count, Bodies: p.Bodies, Body: p.Body}
	if m != nil {
		if len(d.tags) > tagChunk {
			// Earlier entries would keep every outgrown copy alive.
			d.tags = make([]byte, 0, tagChunk+tagChunk/8)
		}
		start := len(d.tags)
		d.tags = m.Append(d.tags)
		if e.Tags = d.tags[start:]; len(e.Tags) == 0 {
			m = nil
		}
	}
	d.entries = append(d.entries, e)
	d.records = append(d.records, record{p, m})
	d.messages += p.Count
	d.bytes += int64(recordOverhead + len(e.Tags) + len(p.Bodies) + len(p.Body))
}

// append writes a batch to the log with one write, and hands it to the
// channels. An error befell all of it.
func (t *Topic) append(batch []Publish, mode appendMode) (appended, error) {
	d := drafts.Get().(*draft)
	defer d.recycle()
	now, wall := t.broker.sched.now(), t.broker.wall()

	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.writable(); err != nil {
		return appended{}, err
	}
	for i := range batch {
		p := &batch[i]
		p.ID, p.Stored, p.Duplicate = 0, 0, false
		if p.Err = t.draft(d, p, now, wall); p.Err != nil && mode.atomic {
			return appended{}, p.Err
		}
		if mode.stopsAt(p) {
			break
		}
	}
	done := appended{d.bytes, mode.durable || t.waitsForSync(), t.recoveries.Load()}
	if len(d.entries) == 0 {
		return done, nil
	}
	if mode.moved {
		if err := t.checkDepths(d); err != nil {
			return done, err
		}
	}
	if err := t.admit(d.bytes, now, mode.prepaid || mode.oversize && t.fits(0) == nil); err != nil {
		return done, err
	}
	for i := 0; mode.atomic && i < len(d.entries)-1; i++ {
		d.entries[i].Joined = true
	}
	first, err := t.log.Append(d.entries)
	if err != nil {
		return done, t.appendFailed(err)
	}
	t.stored(d, first, wall)
	// A backlog that has yet to be released, as just after an unpause, goes
	// first: the release that is under way takes these along.
	if t.releasing() && (t.state.Mark == first || t.count(t.state.Mark, first) == 0) {
		t.state.Mark = first + uint64(d.messages)
		for _, c := range t.channels {
			c.offer(d.records, first, now)
		}
		for _, r := range d.records {
			t.countUnrouted(r.meta, uint64(r.publish.Count))
		}
	}
	t.wrote(d.messages, d.bytes, now)
	return done, nil
}

// writable returns why the topic takes no write. The caller holds mu.
func (t *Topic) writable() error {
	if t.closed {
		return ErrClosed
	}
	return t.broken
}

// appendFailed explains a failed append. The caller holds mu.
func (t *Topic) appendFailed(err error) error {
	err = t.checkedLocked(err)
	if errors.Is(err, diskqueue.ErrFailed) {
		return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
	}
	return t.broker.explained(err)
}

// draft adds p to d, unless it is refused, a duplicate, or more than an
// ephemeral topic holds.
func (t *Topic) draft(d *draft, p *Publish, now, wall int64) error {
	if t.ephemeral && !t.releasing() && p.moved == nil && t.overflows(d, p) {
		return nil
	}
	m := p.moved
	if o := p.Options; o != nil {
		if o.Dedup != "" && t.repeats(d, p, wall) {
			return nil
		}
		var err error
		if m, err = t.describe(o); err != nil {
			return err
		}
		if o.Defer > 0 {
			m.Due = later(now, o.Defer)
		}
		if o.Dedup != "" {
			if err := t.ledger.Room(len(d.firstWith) + 1); err != nil {
				return fmt.Errorf("%w: %w", ErrLimit, err)
			}
			if d.firstWith == nil {
				d.firstWith = make(map[string]*Publish)
			}
			d.firstWith[o.Dedup] = p
		}
	}
	d.add(p, m, wall)
	return nil
}

// overflows drops a publish that finds an ephemeral topic's backlog full.
func (t *Topic) overflows(d *draft, p *Publish) bool {
	if int(t.depth())+d.messages < t.broker.opts.MemQueueSize {
		return false
	}
	t.messages += uint64(p.Count)
	t.messageBytes += uint64(p.size())
	t.dropped += uint64(p.Count)
	return true
}

// repeats reports whether p's dedup id has been seen, in this batch or before.
func (t *Topic) repeats(d *draft, p *Publish, wall int64) bool {
	if at, ok := t.ledger.Seen(p.Options.Dedup, wall); ok {
		p.ID, p.Stored, p.Duplicate = t.id(at.First), at.Count, true
	} else if d.firstWith[p.Options.Dedup] != nil {
		p.Duplicate = true
		d.repeats = append(d.repeats, p)
	}
	return p.Duplicate
}

// stored fills in the results of a draft that the log took at first.
func (t *Topic) stored(d *draft, first uint64, wall int64) {
	for _, r := range d.records {
		p := r.publish
		p.ID, p.Stored = t.id(first), p.Count
		if r.meta != nil {
			t.ledger.Note(r.meta, ledger.Stored{First: first, Count: p.Count}, wall)
		}
		first += uint64(p.Count)
		t.messageBytes += uint64(p.size())
	}
	t.messages += uint64(d.messages)
	for _, p := range d.repeats {
		original := d.firstWith[p.Options.Dedup]
		p.ID, p.Stored = original.ID, original.Stored
	}
}
