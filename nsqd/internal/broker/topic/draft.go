package topic

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

// tagChunk is how many bytes of encoded tags a draft keeps in one buffer.
const tagChunk = 64 << 10

// errTooDeep refuses a move that would drop messages. No freeing helps.
var errTooDeep = fmt.Errorf("%w for a move", broker.ErrTopicFull)

// A draft is a batch that is being decided, and then its op until that is written.
type draft struct {
	now, wall int64
	time      int64 // that its records get

	entries []diskqueue.Entry
	origins []origin // one for each entry
	tags    []byte
	op      op.Append

	// firstWith finds the publish that brought a dedup id to this batch, and
	// repeats lists the later ones.
	firstWith map[string]*broker.Publish
	repeats   []*broker.Publish
	// repeatsStored says that it repeats an earlier batch, which must be
	// confirmed before the repeat is answered.
	repeatsStored bool
	// elsewhere has the originals that are in other parts, and are durable there.
	elsewhere map[string]broker.Publish

	messages         int
	bytes, bodyBytes int64
	// These are what an ephemeral topic had no room for.
	overflow, overflowBytes uint64
}

// An origin is an entry's publish, and its tags before they were encoded.
type origin struct {
	publish *broker.Publish
	meta    *meta.Meta // nil for none
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

func newDraft() *draft { return drafts.Get().(*draft) }

func (d *draft) reset() {
	clear(d.entries)
	clear(d.origins)
	*d = draft{entries: d.entries[:0], origins: d.origins[:0], tags: d.tags[:0]}
}

func (d *draft) recycle() {
	d.reset()
	drafts.Put(d)
}

func (d *draft) add(p *broker.Publish, m *meta.Meta) {
	e := diskqueue.Entry{Time: d.time, Count: p.Count, Bodies: p.Bodies, Body: p.Body}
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
	d.entries, d.origins = append(d.entries, e), append(d.origins, origin{p, m})
	d.messages += p.Count
	d.bytes += op.EntrySize(&e)
	d.bodyBytes += int64(p.Size())
}

// number gives the publishes their ids, from the first on. It appends what the
// channels will be offered to records, and returns the dedup ids.
func (d *draft) number(id uint64, records []delivery.Record) (_ []delivery.Record, dedups []string) {
	for _, o := range d.origins {
		p := o.publish
		p.ID, p.Stored = protocol.ID(id), p.Count
		id += uint64(p.Count)
		if n := len(records); n > 0 && o.meta == nil && records[n-1].Meta == nil {
			records[n-1].Count += p.Count
		} else {
			records = append(records, delivery.Record{Count: p.Count, Meta: o.meta})
		}
	}
	for _, p := range d.repeats {
		original := d.firstWith[p.Options.Dedup]
		p.ID, p.Stored = original.ID, original.Stored
	}
	if len(d.firstWith) > 0 {
		dedups = slices.Collect(maps.Keys(d.firstWith))
	}
	return records, dedups
}

// draftLocked adds a publish to d, unless it is refused, a duplicate, or more
// than an ephemeral topic holds.
func (p *publisher) draftLocked(d *draft, publish *broker.Publish) error {
	t := p.topic
	if t.Ephemeral() && !p.flowing && publish.Moved == nil && p.backlogLocked()+d.messages >= t.set.cfg.Limits.MemQueueSize {
		d.overflow += uint64(publish.Count)
		d.overflowBytes += uint64(publish.Size())
		return nil
	}
	o := publish.Options
	if o == nil {
		d.add(publish, publish.Moved)
		return nil
	}
	if o.Dedup != "" && p.isRepeat(d, publish) {
		return nil
	}
	m, err := t.channels.tagsFor(o)
	if err != nil {
		return err
	}
	if o.Defer > 0 {
		m.Due = job.Later(d.now, o.Defer)
	}
	if o.Dedup != "" {
		if err := t.store.Ledger().Room(len(p.pending.dedups) + len(d.firstWith) + 1); err != nil {
			return fmt.Errorf("%w: %w", broker.ErrLimit, err)
		}
		if d.firstWith == nil {
			d.firstWith = make(map[string]*broker.Publish)
		}
		d.firstWith[o.Dedup] = publish
	}
	d.add(publish, m)
	return nil
}

// isRepeat reports whether a publish's dedup id has been seen, in this batch or before.
func (p *publisher) isRepeat(d *draft, publish *broker.Publish) bool {
	if at, ok := p.topic.store.Ledger().Seen(publish.Options.Dedup, d.wall); ok {
		publish.ID, publish.Stored, publish.Duplicate = p.topic.log.ID(at.First), at.Count, true
		d.repeatsStored = true
	} else if original, ok := d.elsewhere[publish.Options.Dedup]; ok {
		publish.ID, publish.Stored, publish.Duplicate = original.ID, original.Stored, true
	} else if d.firstWith[publish.Options.Dedup] != nil {
		publish.Duplicate = true
		d.repeats = append(d.repeats, publish)
	}
	return publish.Duplicate
}

// backlogLocked counts the messages that no channel has been given yet.
func (p *publisher) backlogLocked() int { return int(p.topic.log.Backlog()) + p.pending.messages }

func (p *publisher) countOverflow(d *draft) {
	if d.overflow > 0 {
		p.messages.Add(d.overflow)
		p.messageBytes.Add(d.overflowBytes)
		p.topic.dropped.Add(d.overflow)
	}
}

// checkDepthsLocked returns errTooDeep if storing d would drop messages from a
// durable channel, or overfill an ephemeral topic.
func (p *publisher) checkDepthsLocked(d *draft) error {
	t, backlog := p.topic, p.backlogLocked()
	if limit := t.set.cfg.Limits.MemQueueSize; t.Ephemeral() && !p.flowing && backlog+d.messages > limit {
		return fmt.Errorf("%w: %s holds at most %d messages (--mem-queue-size)", errTooDeep, t.name, limit)
	}
	for c := range t.channels.each {
		room, limit := c.Headroom()
		if limit == 0 || c.Ephemeral() {
			continue
		}
		room -= int64(backlog)
		for _, o := range d.origins {
			if !c.Intake.Wants(o.meta) || o.meta != nil && o.meta.Due != 0 {
				continue
			}
			if room -= int64(o.publish.Count); room < 0 {
				return fmt.Errorf("%w: channel %s of %s would pass its max_depth of %d", errTooDeep, c.Name(), t.name, limit)
			}
		}
	}
	return nil
}
