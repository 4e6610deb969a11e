package volume

import (
	"errors"
	"fmt"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// A localProposal is the [Proposal] of a [Local].
type localProposal struct {
	lane       *localLane
	durability Durability
	size       int64
	recoveries uint64         // the topic's, when it was proposed
	next       *localProposal // guarded by the lane's mu

	// These are set by the write.
	op      op.Publish // nil once it is written
	end     uint64     // of an Append
	release bool
	copy    *group // if the write-ahead log has one
	group   *group // in the lane, if it waits and has no copy
	waits   bool
	err     error

	finish  sync.Once
	syncErr error
}

func (l *localLane) Propose(o op.Publish, d Durability) Proposal {
	if l.topic.Ephemeral() {
		d = Written
	}
	p := &localProposal{lane: l, op: o, durability: d, size: o.Size(), recoveries: l.topic.Recoveries()}
	l.unwrittenBytes.Add(p.size)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.head == nil {
		l.head = p
	} else {
		l.tail.next = p
	}
	l.tail = p
	return p
}

func (l *localLane) takeUnwritten() *localProposal {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.head
	if l.head, p.next = p.next, nil; l.head == nil {
		l.tail = nil
	}
	return p
}

// Write hands the publish to the operating system, after any that are ahead of it.
func (p *localProposal) Write() error {
	l := p.lane
	l.writing.Lock()
	defer l.writing.Unlock()
	for p.op != nil {
		next := l.takeUnwritten()
		next.err = next.writeLocked()
		next.op = nil
		l.unwrittenBytes.Add(-next.size)
	}
	return p.err
}

func (p *localProposal) writeLocked() error {
	l := p.lane
	if err := l.topic.Err(); err != nil {
		return l.volume.cfg.Disk.Explain(err)
	}
	// A copy is of use only if all before it is durable, or has a copy too.
	follows := p.durability == Synced && (l.logged != nil || l.topic.Log().Synced())
	if err := l.report(l.topic.Write(p.op)); errors.Is(err, diskqueue.ErrFailed) {
		l.logged = nil
		return inDoubt(err)
	} else if err != nil {
		return err
	}

	messages := int64(1)
	if o, ok := p.op.(*op.Append); ok {
		end := o.End()
		// Sequences that were chosen for a refused write must not count as used.
		p.end, p.release, messages = min(end, l.topic.Log().End()), o.Release, int64(end-o.First)
		switch {
		case follows && messages == 0:
			p.copy = l.logged
		case follows && l.hasCompany():
			p.copy = l.volume.wal.add(l, o)
		}
		l.logged = p.copy
	}
	if p.copy == nil {
		l.scheduleCheckpoint()
		if p.durability != Written {
			p.group = l.join()
		}
	}
	if p.waits = p.durability != Written; p.waits {
		l.volume.lastWaiter.Store(l)
		l.countWaiting(+1)
	} else {
		l.countUnsynced(messages)
		l.topic.Confirm(p.end, p.release)
	}
	return nil
}

// hasCompany reports whether other topics are being waited for, or just were.
func (l *localLane) hasCompany() bool {
	last := l.volume.lastWaiter.Load()
	return last != nil && last != l || l.volume.waiting.Load() > l.waiting.Load()
}

func (l *localLane) countWaiting(n int64) {
	l.volume.waiting.Add(n)
	l.waiting.Add(n)
}

// inDoubt flattens the cause, as no caller may take it for a refusal.
func inDoubt(cause error) error { return fmt.Errorf("%w: %s", ErrInDoubt, cause.Error()) }

func (p *localProposal) Waits() bool { return p.waits }

func (p *localProposal) Wait() error {
	p.finish.Do(func() { p.syncErr = p.sync() })
	return p.syncErr
}

// syncTopic is for a publish that has no copy, or whose copy has failed.
func (p *localProposal) syncTopic() error {
	if p.group == nil {
		return p.lane.Sync()
	}
	return p.lane.commit(p.group)
}

func (p *localProposal) sync() error {
	if err := p.Write(); err != nil || !p.waits {
		return err
	}
	l := p.lane
	defer l.countWaiting(-1)
	if p.copy == nil || l.volume.wal.commit(p.copy) != nil {
		if err := p.syncTopic(); err != nil {
			return inDoubt(err)
		}
	} else if err := l.topic.Err(); errors.Is(err, diskqueue.ErrFailed) {
		return inDoubt(err) // its recovery may have looked for the copy too early
	}
	if l.topic.Recoveries() != p.recoveries {
		return inDoubt(diskqueue.ErrFailed)
	}
	l.topic.Confirm(p.end, p.release)
	return nil
}
