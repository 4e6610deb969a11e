package job

import (
	"sync"
	"sync/atomic"
	"time"
)

// RetryDelay is how long a job rests after it has failed.
const RetryDelay = time.Second

// A Job runs a function by the earliest time that has been asked for, one run
// at a time, and again after a rest if it fails. While nothing is asked for, it
// costs no goroutine. Asking never blocks, so any lock may be held.
type Job struct {
	scheduler *Scheduler
	run       func() error
	due       atomic.Int64 // 0: nothing is asked for

	mu       sync.Mutex
	timer    *time.Timer
	resting  int64 // after a failure, no run starts before it
	usesDisk bool
	active   bool
	ended    bool
}

// Init readies a job that must run on time, and so waits for no other.
func (j *Job) Init(s *Scheduler, run func() error) { j.scheduler, j.run = s, run }

// InitDisk readies a job that counts against [MaxDiskJobs].
func (j *Job) InitDisk(s *Scheduler, run func() error) {
	j.Init(s, run)
	j.usesDisk = true
}

// By asks for a run that starts no later than t on the steady clock. It is
// cheap when one is already due by then.
func (j *Job) By(t int64) {
	if due := j.due.Load(); due != 0 && due <= t {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if due := j.due.Load(); due == 0 || t < due {
		j.due.Store(t)
		j.armLocked()
	}
}

// Within asks for a run that starts within d.
func (j *Job) Within(d time.Duration) { j.By(Later(j.scheduler.Now(), d)) }

// End lets no further run start. It does not wait for one under way, so a job
// may end itself.
func (j *Job) End() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended = true
	if j.timer != nil {
		j.timer.Stop()
	}
}

func (j *Job) armLocked() {
	due := j.due.Load()
	if due == 0 || j.active || j.ended {
		return
	}
	wait := time.Duration(max(due, j.resting) - j.scheduler.Now())
	if j.timer == nil {
		j.timer = time.AfterFunc(wait, j.fire)
	} else {
		j.timer.Reset(wait)
	}
}

func (j *Job) fire() {
	s := j.scheduler
	if !j.activate() {
		return
	}
	<-s.started
	if j.usesDisk {
		s.takeSlot()
		defer s.freeSlot()
	}
	if !s.enter() {
		return
	}
	defer s.running.Done()
	if !j.begin() {
		return
	}
	err := j.run()
	s.Report(err)

	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.resting = Later(s.Now(), RetryDelay)
		j.due.Store(s.Now())
	}
	j.active = false
	j.armLocked()
}

// activate reports whether this goroutine is the one to run the job.
func (j *Job) activate() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	was := j.active
	j.active = true
	return !was
}

// begin reports whether the run is still wanted. What is asked for from now on
// needs another.
func (j *Job) begin() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.due.Store(0)
	return !j.ended
}
