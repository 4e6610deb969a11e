package replica

import (
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

const (
	// During a purge, entries that a member lacks stay only for purgeGrace. It
	// must then be filled, and from there on a [pin] keeps them.
	purgeGrace = 2 * time.Second
	// purgePoll is how often a purge is looked at.
	purgePoll = 50 * time.Millisecond
)

// A purge is the Raft log's share of an [op.Purge]: checkpoints come at once, until
// no older record is left in any file. Both fields are sequences of that log.
type purge struct{ wanted, done atomic.Uint64 }

func (p *purge) pending() bool { return p.done.Load() < p.wanted.Load() }

// notePurge is told of each op before it is applied, with the machine's turn.
func (m *machine) notePurge(o op.Op) {
	if _, purges := o.(op.Purge); purges {
		m.purge.wanted.Store(m.copy.log.log.End())
		m.checkpointDue.raise()
	}
}

// review follows a compaction of the log.
func (p *purge) review(log *diskqueue.Log) error {
	wanted := p.wanted.Load()
	if wanted <= p.done.Load() || log.First() < wanted {
		return nil
	}
	err := log.DropDamaged()
	if err == nil {
		p.done.Store(wanted)
	}
	return err
}

// AwaitPurge implements [volume.Volume].
func (l *Lead) AwaitPurge() error {
	p := &l.copy.machine.purge
	for wanted := p.wanted.Load(); p.done.Load() < wanted; {
		select {
		case <-l.done:
			return errLeadEnded
		case <-time.After(purgePoll / 10):
		}
	}
	return nil
}
