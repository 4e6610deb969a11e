package broker

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// retryDelay is how long a job rests after it has failed.
const retryDelay = time.Second

// A scheduler is the broker's steady clock and the owner of its background
// work. The clock starts at the wall clock's time and never steps, so
// deadlines hold whatever happens to that.
type scheduler struct {
	start  time.Time
	base   int64
	failed func(error)

	// running is read-locked by each job while it runs.
	running sync.RWMutex
	stopped bool
}

func (s *scheduler) now() int64 { return s.base + int64(time.Since(s.start)) }

// stop waits for the running jobs. None runs once it has returned.
func (s *scheduler) stop() {
	s.running.Lock()
	defer s.running.Unlock()
	s.stopped = true
}

// later returns t+d, or the end of time if that is sooner.
func later(t int64, d time.Duration) int64 {
	if int64(d) > math.MaxInt64-t {
		return math.MaxInt64
	}
	return t + int64(d)
}

// A job runs a function by the earliest time that has been asked for, one run
// at a time, and again after a rest if it fails. While nothing is asked for,
// it costs no goroutine and no tick.
type job struct {
	sched *scheduler
	run   func() error
	due   atomic.Int64 // 0: nothing is asked for

	mu      sync.Mutex
	timer   *time.Timer
	resting int64 // after a failure, no run starts before it
	active  bool
	ended   bool
}

func (j *job) init(s *scheduler, run func() error) { j.sched, j.run = s, run }

// by asks for a run that starts no later than t. It is cheap when one is
// already due by then.
func (j *job) by(t int64) {
	if due := j.due.Load(); due != 0 && due <= t {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if due := j.due.Load(); due == 0 || t < due {
		j.due.Store(t)
		j.arm()
	}
}

func (j *job) within(d time.Duration) { j.by(later(j.sched.now(), d)) }

func (j *job) arm() {
	due := j.due.Load()
	if due == 0 || j.active || j.ended {
		return
	}
	wait := time.Duration(max(due, j.resting) - j.sched.now())
	if j.timer == nil {
		j.timer = time.AfterFunc(wait, j.fire)
	} else {
		j.timer.Reset(wait)
	}
}

func (j *job) fire() {
	j.sched.running.RLock()
	defer j.sched.running.RUnlock()
	if j.sched.stopped || !j.begin() {
		return
	}
	err := j.run()
	if err != nil {
		j.sched.failed(err)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.resting = later(j.sched.now(), retryDelay)
		j.due.Store(j.sched.now())
	}
	j.active = false
	j.arm()
}

func (j *job) begin() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.active || j.ended {
		return false
	}
	j.active = true
	j.due.Store(0)
	return true
}

// end lets no further run start. It does not wait for one under way, so a job
// may end itself.
func (j *job) end() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended = true
	if j.timer != nil {
		j.timer.Stop()
	}
}
