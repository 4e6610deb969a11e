package topic

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/broker/retention"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	// sweepDelay spaces the sweeps of a busy topic.
	sweepDelay = time.Second
	// abandonedAfter is how long an ephemeral topic may go with no channel,
	// no message and no publish.
	abandonedAfter = 10 * time.Minute
)

// A sweeper is a topic's upkeep: it finishes what has failed before, expires
// what is old, and frees what nobody needs. A sweep follows each publish, each
// channel's progress and each admin change, and asks for the next only if time
// alone will bring it work.
//
// Unless they say otherwise, its methods run under the topic's admin.
type sweeper struct {
	topic *Topic
	job   job.Job
	// eraseJob completes an erase that a failure or a stop has cut short.
	eraseJob job.Job
	planner  retention.Planner
	savings  map[uint64]*diskqueue.Savings // by segment, once space has been short
	// expiry is that of the stated max_age, at the last sweep.
	expiry       read.Expiry
	thinnedBelow uint64 // see thinBacklog
	// uncounted is, while the node is waiting, the size of the finished messages
	// that max_bytes would have freed.
	uncounted atomic.Int64
}

func (s *sweeper) init(t *Topic) {
	s.topic = t
	s.job.InitDisk(t.jobs, s.run)
	s.eraseJob.InitDisk(t.jobs, func() error {
		if t.store.Erasing() == nil {
			return nil
		}
		return t.erase()
	})
	t.store.Ledger().OnForget(func() { s.job.Within(sweepDelay) })
}

// run takes admin itself.
func (s *sweeper) run() error {
	t := s.topic
	if err := t.exclusively(func() error {
		if !t.Ephemeral() && t.store.Bytes() > 0 {
			t.thinner.passWithin(thinAfter)
		}
		return errors.Join(t.policies.update(nil), s.repairJournals(), s.expireMessages(), s.expireLedger(), s.sweepSegments(), s.thinBacklog())
	}); err != nil {
		return fmt.Errorf("topic %s: %w", t.name, err)
	}
	if !t.Ephemeral() {
		return t.tend()
	} else if t.channels.count() > 0 {
		return nil
	}
	s.job.Within(abandonedAfter)
	if t.log.Backlog() > 0 || t.store.Ledger().Staged() > 0 {
		return nil
	}
	return t.deleteIfUnused(t.jobs.Now() - int64(abandonedAfter))
}

func (s *sweeper) repairJournals() (err error) {
	for _, c := range s.topic.channels.all() {
		err = errors.Join(err, c.Journal.Repair())
	}
	return err
}

func (s *sweeper) countDrops(n uint64, reason string) {
	if n > 0 {
		s.topic.dropped.Add(n)
		s.topic.logger.Warn("messages were dropped", "count", n, "reason", reason)
	}
}

// expireLedger has every copy forget old dedup ids and tokens. While the node is
// waiting, that is only those which this one has had to forget.
func (s *sweeper) expireLedger() (err error) {
	t, waiting := s.topic, s.topic.policies.current().waiting
	ledger, wall := t.store.Ledger(), t.jobs.Wall()
	due := op.Expire(ledger.Due(wall))
	if waiting {
		due = op.Expire(ledger.Untold())
	}
	if due != (op.Expire{}) {
		err = t.lane.Apply(due)
	}
	s.countDrops(uint64(ledger.TakeExpired()), "prepare_ttl")
	if next := ledger.NextExpiry(wall); next != 0 && !waiting {
		s.job.Within(max(time.Duration(next-wall), sweepDelay))
	}
	return err
}

// dropBefore drops every unfinished message below end, from the topic's own
// backlog and from each channel, and returns the sum.
func (s *sweeper) dropBefore(end uint64, reason string) (int, error) {
	voided, err := s.topic.voidBefore(end)
	s.countDrops(voided, reason)
	total := int(voided)
	for _, c := range s.topic.channels.all() {
		total += c.DropBefore(end)
	}
	return total, err
}

// takenIn returns the sequence below which the queues of the present channels
// say all there is to say about what is needed. It needs no lock.
func (s *sweeper) takenIn() uint64 {
	lowest := s.topic.store.Mark()
	for _, c := range s.topic.channels.all() {
		_, cursor := c.Span()
		lowest = min(lowest, cursor)
	}
	return lowest
}

// horizon is takenIn, but 0 while the cluster may yet name channels that need
// the whole log.
func (s *sweeper) horizon() uint64 {
	if s.topic.flags().ProvisionalUntil != 0 {
		return 0
	}
	return s.takenIn()
}

// segments describes the log. What it says is needed holds below a horizon that
// was taken before the call. It needs no lock.
func (s *sweeper) segments() []retention.Segment {
	stored, channels := s.topic.store.Log().Segments(), s.topic.channels.all()
	segments := make([]retention.Segment, len(stored))
	for i, segment := range stored {
		segments[i].Segment = segment
		for _, c := range channels {
			segments[i].Needed += c.CountNeeded(segment.First, segment.End)
		}
	}
	return segments
}

func (s *sweeper) plan() retention.Plan {
	t, p := s.topic, s.topic.policies.current()
	situation := retention.Topic{
		Horizon: s.horizon(), Flowing: t.publisher.isFlowing(), LastPublish: t.publisher.lastUsed.Load(),
		Retention: p.Retention, SegmentAge: p.SegmentAge, MaxAge: p.MaxAge,
	}
	situation.Segments = s.segments()
	return s.planner.Plan(&situation, t.jobs.Now(), t.jobs.Wall())
}

func (s *sweeper) sweepSegments() error {
	plan := s.plan()
	if plan.Seal {
		if err := s.topic.lane.Apply(op.Seal{}); err != nil {
			return err
		}
		plan = s.plan()
	}
	if plan.Again > 0 || plan.Seal {
		s.job.Within(plan.Again)
	}
	var seqs seqset.Set
	for _, segment := range plan.Free {
		seqs.Add(segment.First, segment.End)
	}
	if err := s.free(&seqs); err != nil {
		return err
	}
	for _, segment := range plan.Thin {
		if err := s.free(s.finishedIn(segment.Segment, s.horizon())); err != nil {
			return err
		}
	}
	return nil
}

// finishedIn returns the sequences of a segment, below a limit, that every
// channel has taken in and finished, or that are cancelled.
func (s *sweeper) finishedIn(segment diskqueue.Segment, limit uint64) *seqset.Set {
	var finished, needed seqset.Set
	if end := min(segment.End, limit, s.takenIn()); segment.First < end {
		finished.Add(segment.First, end)
	}
	for first, end := range s.topic.store.CancelledIn(segment.First, min(segment.End, limit)) {
		finished.Add(first, end)
	}
	for _, c := range s.topic.channels.all() {
		c.AddNeeded(&needed, segment.First, segment.End)
	}
	finished.Subtract(&needed)
	return &finished
}

// free deletes messages that nobody needs, after the channels have said so.
func (s *sweeper) free(seqs *seqset.Set) error {
	if seqs.Len() == 0 {
		return nil
	}
	for _, c := range s.topic.channels.all() {
		// A disk with no byte left takes no progress until something has gone.
		if err := c.Journal.Save(); err != nil && !vfs.Transient(err) {
			return err
		}
	}
	s.uncounted.Store(0)
	for first, saved := range s.savings {
		if seqs.Count(first, saved.End()) > 0 {
			delete(s.savings, first)
		}
	}
	return s.topic.lane.Apply(op.Free{Seqs: seqs})
}

// freeFrom is free for messages of one segment, which may be the active one. It
// begins no copy that would eat into a disk's reserve: a replica that runs out in the
// middle of an op can't go on.
func (s *sweeper) freeFrom(segment diskqueue.Segment, seqs *seqset.Set) error {
	t := s.topic
	if segment = s.current(segment); !t.Ephemeral() && s.countNeeded(segment, seqs) > 0 {
		spare, _, err := t.set.cfg.Disk.Spare()
		if err == nil && spare < segment.Bytes {
			err = fmt.Errorf("%w: rewriting a segment of %s needs %d bytes beyond --min-free-bytes", broker.ErrDiskFull, t.name, segment.Bytes)
		}
		if err = cmp.Or(err, t.set.cfg.Volume.Room(segment.Bytes)); err != nil {
			return err
		}
	}
	if _, err := s.sealed(segment); err != nil {
		return err
	}
	if err := s.free(seqs); err != nil || segment.Sealed {
		return err
	}
	return t.lane.Apply(op.Unseal{})
}

// Trim deletes the finished messages before a position, and with force the
// unfinished ones too. It leaves those past a bound.
func (t *Topic) Trim(before policy.Position, force bool, within broker.Bound) (result broker.Trimmed, err error) {
	err = t.administer(func() error {
		end, err := t.log.LocateWithin(before, 0)
		if err != nil {
			return err
		}
		end = min(end, t.log.EndOf(within))
		if err := t.lane.Apply(op.Seal{}); err != nil {
			return err
		}
		if force {
			if result.Dropped, err = t.sweeper.dropBefore(end, "trim"); err != nil {
				return err
			}
		}
		for _, segment := range t.store.Log().Segments() {
			if segment.First >= end || !segment.Sealed {
				break
			}
			if err := t.sweeper.free(t.sweeper.finishedIn(segment, min(end, t.sweeper.horizon()))); err != nil {
				return err
			}
			result.FreedBytes += segment.Bytes - t.sweeper.current(segment).Bytes
		}
		result.First = t.log.First()
		return nil
	})
	return result, err
}

// current describes a segment afresh. One that is gone is empty.
func (s *sweeper) current(segment diskqueue.Segment) diskqueue.Segment {
	for _, now := range s.topic.store.Log().Segments() {
		if now.First == segment.First {
			return now
		}
	}
	return diskqueue.Segment{First: segment.First, End: segment.First, Sealed: true}
}
