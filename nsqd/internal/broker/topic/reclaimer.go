package topic

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/retention"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
)

// reclaimEvery spaces the attempts to free a disk that stays full.
const reclaimEvery = 100 * time.Millisecond

// A Reclaimer frees finished messages, from all of a node's topics and whatever
// their retention, when the disk is too full for a publish.
type Reclaimer struct {
	disk   *disk.Disk
	jobs   *job.Scheduler
	topics func() []*Topic
	job    job.Job
	// stuck is what still looked reclaimable after the last attempt, if that failed.
	stuck atomic.Int64
	// pace is shared by the topics' thinners.
	pace pace

	// turn lets one caller free space while the others wait. It guards failedAt.
	turn     job.Mutex
	failedAt int64
}

// NewReclaimer returns a Reclaimer for the topics that topics lists.
func NewReclaimer(d *disk.Disk, jobs *job.Scheduler, topics func() []*Topic) *Reclaimer {
	r := &Reclaimer{disk: d, jobs: jobs, topics: topics}
	r.job.Init(jobs, func() error {
		_ = r.claim(1) // the write that failed is tried again, and asks again
		return nil
	})
	return r
}

// Soon frees space in the background, for a write that has failed for want of it.
func (r *Reclaimer) Soon() { r.job.Within(reclaimEvery) }

// Check returns [broker.ErrDiskFull] unless a publish would fit, if need be
// after freeing what can be. It changes nothing, and waits for no change.
func (r *Reclaimer) Check() error {
	shortfall, err := r.disk.Shortfall()
	if shortfall > 0 && r.reclaimable()-r.stuck.Load() >= shortfall {
		return nil
	}
	return err
}

func (r *Reclaimer) onDisk() []*Topic { return slices.DeleteFunc(r.topics(), (*Topic).Ephemeral) }

func (r *Reclaimer) reclaimable() (n int64) {
	for _, t := range r.onDisk() {
		horizon := t.sweeper.takenIn()
		n += retention.Reclaimable(t.sweeper.segments(), horizon)
	}
	return n
}

// claim takes n bytes of the disk, and gives up finished messages before it
// refuses. The caller holds no topic's admin.
func (r *Reclaimer) claim(n int64) error {
	take := func() error { return r.disk.Take(n, r.jobs.Now()) }
	if err := take(); !errors.Is(err, broker.ErrDiskFull) {
		return err
	}
	r.turn.Lock()
	defer r.turn.Unlock()
	err := take() // whoever had the turn may have made room
	if !errors.Is(err, broker.ErrDiskFull) || r.jobs.Now() < job.Later(r.failedAt, reclaimEvery) {
		return err
	}
	r.reclaim(r.onDisk(), shortage{n, func() bool { return take() == nil }})
	if err = take(); err == nil {
		r.stuck.Store(0)
		return nil
	}
	r.failedAt = r.jobs.Now()
	r.stuck.Store(r.reclaimable())
	r.disk.LogRefusal(err)
	return err
}

// claimOnPeers is claim for the disks of the other copies of a set's volume.
func (r *Reclaimer) claimOnPeers(s *Set, n int64) error {
	v := s.cfg.Volume
	if v.Room(n) == nil {
		return nil
	}
	r.turn.Lock()
	defer r.turn.Unlock()
	if err := v.Room(n); err == nil || r.jobs.Now() < job.Later(r.failedAt, reclaimEvery) {
		return err
	}
	r.reclaim(s.All(), shortage{n, func() bool { return v.AwaitRoom(n) == nil }})
	err := v.AwaitRoom(n)
	if err != nil {
		r.failedAt = r.jobs.Now()
	}
	return err
}

// reclaim frees space until the shortage is over: first what needs little
// copying, and last what provisional topics keep for channels to come.
func (r *Reclaimer) reclaim(topics []*Topic, short shortage) {
	for _, provisional := range []bool{false, true} {
		for _, e := range []retention.Effort{retention.SparseSegments, retention.AllSegments} {
			for _, t := range topics {
				r.jobs.Report(t.exclusively(func() error {
					if provisional != (t.flags().ProvisionalUntil != 0) {
						return nil
					}
					return errors.Join(t.sweeper.freeFinished(e, short), t.sweeper.compactStaged(short))
				}))
			}
			if short.over() {
				return
			}
		}
	}
}
