package topic

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

const (
	// thinAfter is how long after a sweep a pass begins. So it is also the least
	// time between two rewrites of a segment for that reason.
	thinAfter = 3 * time.Minute
	// thinBytesPerSecond caps the segments that all of a node's thinners rewrite.
	thinBytesPerSecond = 8 << 20
)

// A thinner bounds how long a finished message stays on disk past its retention.
// The sweeper frees only what is worth the space. A thinner's pass rewrites every
// segment that has any such message, and the staged log.
//
// Its fields are guarded by the topic's admin.
type thinner struct {
	topic    *Topic
	job      job.Job
	nextPass int64               // 0 if nothing has happened since the last began
	left     []diskqueue.Segment // of the pass under way
	turn     int64               // when the first of those may be rewritten; 0 until it is known
}

func (th *thinner) init(t *Topic) {
	th.topic = t
	th.job.InitDisk(t.jobs, func() error {
		if err := t.exclusively(th.step); err != nil {
			return fmt.Errorf("topic %s: %w", t.name, err)
		}
		return nil
	})
}

// passWithin asks for a pass.
func (th *thinner) passWithin(d time.Duration) {
	at := job.Later(th.topic.jobs.Now(), d)
	th.nextPass = min(cmp.Or(th.nextPass, at), at)
	th.job.By(th.nextPass)
}

// step rewrites at most one segment, so that the topic's other changes get their turn.
func (th *thinner) step() error {
	t, now := th.topic, th.topic.jobs.Now()
	if len(th.left) == 0 && th.nextPass != 0 && now >= th.nextPass {
		if t.store.Ledger().Ended() > 0 {
			if err := t.lane.Apply(op.Compact{All: true}); err != nil {
				return err
			}
		}
		th.left, th.nextPass = t.store.Log().Segments(), 0
	}
	for ; len(th.left) > 0; th.left, th.turn = th.left[1:], 0 {
		segment := th.left[0]
		needless := th.needless(segment)
		if needless.Len() == 0 {
			continue
		}
		if th.turn == 0 {
			th.turn = t.set.cfg.Reclaimer.pace.reserve(segment.Bytes, now)
		}
		if th.job.By(th.turn); now < th.turn {
			return nil
		}
		th.left, th.turn = th.left[1:], 0
		if err := t.sweeper.freeFrom(segment, needless); err != nil {
			th.passWithin(thinAfter)
			if !errors.Is(err, broker.ErrDiskFull) { // else another segment may need less room
				return err
			}
		}
		return nil
	}
	if th.left = nil; th.nextPass != 0 {
		th.job.By(th.nextPass)
	}
	return nil
}

// needless returns what a segment holds that is finished or cancelled, or nothing
// while retention keeps the segment.
func (th *thinner) needless(segment diskqueue.Segment) *seqset.Set {
	t, held := th.topic, new(seqset.Set)
	finished := t.sweeper.finishedIn(segment, t.sweeper.horizon())
	for first, end := range t.store.CancelledIn(segment.First, segment.End) {
		finished.Add(first, end)
	}
	for first, end := range t.store.Log().Ranges(segment.First, segment.End) {
		for first, end := range finished.Ranges(first, end) {
			held.Add(first, end)
		}
	}
	retention := t.policies.current().Retention
	if wait := time.Duration(job.Later(segment.Newest, retention) - t.jobs.Wall()); held.Len() > 0 && retention > 0 && wait > 0 {
		th.passWithin(max(wait, thinAfter))
		held.Clear()
	}
	return held
}

// A pace gives out turns, so that rewriting stays within thinBytesPerSecond.
type pace struct {
	mu   sync.Mutex
	next int64
}

// reserve returns when n bytes may be rewritten.
func (p *pace) reserve(n, now int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	turn := max(p.next, now)
	p.next = job.Later(turn, time.Duration(n)*(time.Second/thinBytesPerSecond))
	return turn
}
