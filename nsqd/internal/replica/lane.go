package replica

import (
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// A lane is the [volume.Lane] of a [Lead]. Every op is durable once it has been
// committed, so there is nothing to sync and nothing to repair.
type lane struct {
	lead           *Lead
	topic          *store.Topic
	unwrittenBytes atomic.Int64
	sinceSeal      int64 // guarded by the lead's mu
	// cancelledBy is an entry at or past the topic's last cancel of this lead.
	cancelledBy atomic.Uint64
}

func (l *lane) Topic() *store.Topic      { return l.topic }
func (l *lane) Sync() error              { return l.Ended() }
func (l *lane) UnwrittenBytes() int64    { return l.unwrittenBytes.Load() }
func (l *lane) SyncJournal(string) error { return nil }
func (l *lane) RepairWith(*job.Job)      {}

func (l *lane) Ended() error {
	if l.lead.ended() {
		return errLeadEnded
	}
	return nil
}

func (l *lane) Apply(o op.Op) error {
	switch o := o.(type) {
	case op.Release:
		if o.Mark <= l.topic.Mark() {
			return nil // so a failover of idle topics needs no entries
		}
	case op.Cancel:
		defer l.noteCancel()
	case op.Compact:
		defer l.lead.stale.Store(true)
	case op.Free:
		defer l.lead.stale.Store(true)
		o.KeepCancels = !l.allHaveCancels()
		return l.lead.commit(l.topic.Name(), o)
	}
	return l.lead.commit(l.topic.Name(), o)
}

func (l *lane) noteCancel() {
	last, _ := l.lead.copy.log.LastIndex()
	l.cancelledBy.Store(last)
}

// allHaveCancels reports whether every member has all the topic's cancels so far. A
// salvage from one that lacks some would bring their messages back.
func (l *lane) allHaveCancels() (all bool) {
	c := l.lead.copy
	c.group.do(func() { all = c.steward.keepAfterLocked() >= max(l.cancelledBy.Load(), l.lead.firstIndex) })
	return all
}

func (l *lane) Propose(o op.Publish, _ volume.Durability) volume.Proposal {
	size := o.Size()
	l.unwrittenBytes.Add(size)
	if l.lead.room.Add(-size) < size {
		l.lead.stale.Store(true)
	}
	b := l.lead.add(batchItem{lane: l, size: size}, func(dst []byte) []byte {
		if o, ok := o.(*op.Append); ok && len(o.Entries) > 0 {
			if l.sinceSeal += size; o.Seal || l.sinceSeal > l.lead.copy.host.cfg.SegmentBytes {
				o.Seal, l.sinceSeal = true, size
			}
		}
		return op.Encode(dst, l.topic.Name(), o)
	})
	return proposal{l.lead, b}
}

// A proposal has no batch if it was refused.
type proposal struct {
	lead  *Lead
	batch *batch
}

func (p proposal) Waits() bool { return p.batch != nil }

func (p proposal) Write() error {
	if p.batch == nil {
		return errLeadEnded
	}
	l := p.lead
	l.propose()
	l.mu.Lock()
	crowded := l.waitingBytes >= maxWaitingBytes
	l.mu.Unlock()
	if crowded {
		l.await(p.batch.left)
	}
	return nil
}

func (p proposal) Wait() error {
	if p.batch == nil {
		return errLeadEnded
	}
	if p.lead.propose(); !p.lead.await(p.batch.done) {
		return errInDoubt
	}
	return nil
}
