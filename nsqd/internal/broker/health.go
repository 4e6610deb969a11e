package broker

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

const (
	// A failure makes the node unhealthy for failureMemory. What failed in
	// the background is tried again sooner, so a lasting fault stays seen.
	failureMemory = 3 * retryDelay
	// failureLogEvery spaces the log lines of a lasting fault.
	failureLogEvery = 10 * time.Second

	// Free space is measured again after spaceMaxAge, or once half of what
	// was spare has been claimed, and at most every spaceMinAge when full.
	spaceMaxAge = time.Second
	spaceMinAge = 100 * time.Millisecond
)

// health remembers the last failed file operation.
type health struct {
	mu         sync.Mutex
	err        error
	at, logged int64
}

// failed reports an error that no caller is waiting for, or that says
// something about the node. Refusals are logged, but leave the node healthy.
func (b *Broker) failed(err error) {
	if errors.Is(err, ErrClosed) {
		return
	}
	h, now := &b.health, b.sched.now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !errors.Is(err, ErrTopicFull) && !errors.Is(err, ErrLimit) && !errors.Is(err, errForwardLoop) {
		h.err, h.at = b.explained(err), now
	}
	if now >= later(h.logged, failureLogEvery) {
		h.logged = now
		b.logger.Error("work on the data directory failed, and will be tried again", "error", err)
	}
}

// explained marks the file system's "no space" as ErrDiskFull, and has free
// space measured again.
func (b *Broker) explained(err error) error {
	if !vfs.OutOfSpace(err) || errors.Is(err, ErrDiskFull) {
		return err
	}
	b.space.expires.Store(0)
	b.space.scarceUntil.Store(later(b.sched.now(), spaceMaxAge))
	return fmt.Errorf("%w: %w", ErrDiskFull, err)
}

// Health returns what is wrong with the node's disk, or nil.
func (b *Broker) Health() error {
	if err := b.claimSpace(max(b.space.refused.Load(), 1)); err != nil {
		return err
	}
	h := &b.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil && b.sched.now() < later(h.at, failureMemory) {
		return h.err
	}
	return nil
}

// Ready returns why the node does not take publishes, or nil.
func (b *Broker) Ready() error {
	if b.draining.Load() {
		return errors.Join(ErrDraining, b.Health())
	}
	return b.Health()
}

// FreeBytes returns the free space on the data directory's volume, or -1 if
// the volume states no size.
func (b *Broker) FreeBytes() (int64, error) {
	free, err := b.fs.Free(b.opts.Dir)
	if free == vfs.Unlimited {
		free = -1
	}
	return free, err
}

// space keeps publishes above MinFreeBytes without a system call for each.
type space struct {
	credit  atomic.Int64 // bytes that may be claimed without measuring
	expires atomic.Int64
	// refused is the size of the last claim, if that failed. The disk counts as
	// full until so much would fit, though a few bytes may be spare.
	refused atomic.Int64
	// scarceUntil is shortly after the last write that failed for lack of space.
	// With MinFreeBytes at 0, the volume's own figure is heeded only until then.
	scarceUntil atomic.Int64

	// reclaiming lets one caller free space while the others wait for it. It
	// guards failedAt, which is when that last freed too little.
	reclaiming sync.Mutex
	failedAt   int64

	mu   sync.Mutex
	full bool
}

// takeSpace claims n bytes if they are spare.
func (b *Broker) takeSpace(n, now int64) error {
	s := &b.space
	if b.opts.MinFreeBytes == 0 && now >= s.scarceUntil.Load() {
		return nil
	}
	if s.credit.Add(-n) >= 0 && now < s.expires.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	free, err := b.fs.Free(b.opts.Dir)
	if err != nil {
		return err
	}
	spare := free - b.opts.MinFreeBytes - n
	s.credit.Store(spare >> 1)
	s.expires.Store(later(now, spaceMaxAge))
	if spare < 0 {
		s.refused.Store(n)
		return fmt.Errorf("%w: %d bytes are free, and --min-free-bytes is %d", ErrDiskFull, free, b.opts.MinFreeBytes)
	}
	s.refused.Store(0)
	if s.full {
		s.full = false
		b.logger.Info("the disk has room again")
	}
	return nil
}

// claimSpace is takeSpace, but gives up finished messages before it refuses.
// The caller holds no topic's lock.
func (b *Broker) claimSpace(n int64) error {
	take := func() error { return b.takeSpace(n, b.sched.now()) }
	if err := take(); !errors.Is(err, ErrDiskFull) {
		return err
	}
	s := &b.space
	s.reclaiming.Lock()
	defer s.reclaiming.Unlock()
	err := take() // whoever had the lock may have made room
	if !errors.Is(err, ErrDiskFull) || b.sched.now() < later(s.failedAt, spaceMinAge) {
		return err
	}
	b.reclaim(shortage{n, func() bool { return take() == nil }})
	if err = take(); err == nil {
		return nil
	}
	s.failedAt = b.sched.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.full {
		s.full = true
		b.logger.Error("refusing publishes", "error", err)
	}
	return err
}
