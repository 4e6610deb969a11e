// Package job runs a node's background work. Nothing ticks: each piece of work
// is a [Job] with one timer, which is set only while there is something to do.
//
// Invariant: disk jobs and the helpers of [Each] are together at most
// [MaxDiskJobs] in each pool; see [Scheduler.NewPool]. Jobs that must run on
// time, such as saving a channel's progress, do not count.
package job

import (
	"errors"
	"sync"
)

// MaxDiskJobs caps the background I/O that can wait its turn.
const MaxDiskJobs = 12

// A Scheduler owns jobs. It runs none before Start or after Stop.
type Scheduler struct {
	*Clock
	report func(error)
	slots  chan struct{} // holds a token for each goroutine that does I/O
	*lifetime
}

// A lifetime is the time from Start to Stop.
type lifetime struct {
	started chan struct{}
	letRun  func()
	running sync.WaitGroup

	mu      sync.RWMutex
	stopped bool
}

// NewScheduler returns a Scheduler that gives its jobs' errors to report.
func NewScheduler(clock *Clock, report func(error)) *Scheduler {
	return newScheduler(clock, report, make(chan struct{}, MaxDiskJobs))
}

// Fork returns a Scheduler that is started and stopped by itself, and shares
// all else with s.
func (s *Scheduler) Fork() *Scheduler { return newScheduler(s.Clock, s.report, s.slots) }

// NewPool returns a Scheduler whose disk jobs neither wait for those of s nor
// hold them up. It shares all else with s.
func (s *Scheduler) NewPool() *Scheduler {
	return &Scheduler{s.Clock, s.report, make(chan struct{}, MaxDiskJobs), s.lifetime}
}

func newScheduler(clock *Clock, report func(error), slots chan struct{}) *Scheduler {
	s := &Scheduler{Clock: clock, report: report, slots: slots, lifetime: &lifetime{started: make(chan struct{})}}
	s.letRun = sync.OnceFunc(func() { close(s.started) })
	return s
}

// Start lets jobs run, those that are already due included.
func (s *Scheduler) Start() { s.letRun() }

// Stop waits for the running jobs. None runs once it has returned.
func (s *Scheduler) Stop() {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.letRun()
	s.running.Wait()
}

// enter counts a job as running, unless the scheduler has stopped.
func (s *Scheduler) enter() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.stopped {
		s.running.Add(1)
	}
	return !s.stopped
}

// Report takes an error that no caller is waiting for.
func (s *Scheduler) Report(err error) {
	if err != nil {
		s.report(err)
	}
}

// Each calls f for all items, and returns their errors. It uses as many
// goroutines as the limit on I/O has room for, and the caller's for the rest,
// so it never waits for other work and may be called from a job.
func Each[T any](s *Scheduler, items []T, f func(T) error) error {
	var (
		helpers sync.WaitGroup
		errs    = make([]error, len(items))
	)
	for i, item := range items {
		if i == len(items)-1 || !s.tryTakeSlot() {
			errs[i] = f(item)
			continue
		}
		helpers.Go(func() {
			defer s.freeSlot()
			errs[i] = f(item)
		})
	}
	helpers.Wait()
	return errors.Join(errs...)
}

func (s *Scheduler) takeSlot() { s.slots <- struct{}{} }
func (s *Scheduler) freeSlot() { <-s.slots }

func (s *Scheduler) tryTakeSlot() bool {
	select {
	case s.slots <- struct{}{}:
		return true
	default:
		return false
	}
}
