// Package disk watches the free space and the health of the data directory.
// It frees nothing itself, so asking it changes nothing.
package disk

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

const (
	// A failure makes the disk unhealthy for failureMemory. What failed in the
	// background is tried again sooner, so a lasting fault stays seen.
	failureMemory = 3 * job.RetryDelay

	// Free space is measured again after measureEvery, or once half of what
	// was spare has been taken.
	measureEvery = time.Second
)

// ErrFull means that a write would not fit, or would leave too little free.
var ErrFull = errors.New("the disk is full")

// Config describes a data directory.
type Config struct {
	FS  vfs.FS
	Dir string
	// MinFreeBytes is the space that publishes must leave. With 0, the volume's
	// own figure is heeded only just after a write has failed for lack of space.
	MinFreeBytes int64
	Clock        *job.Clock
	Logger       *slog.Logger
}

// A Disk is safe for concurrent use.
type Disk struct {
	cfg Config

	// credit is the bytes that may be taken without measuring, until expires.
	credit, expires atomic.Int64
	// scarceUntil is shortly after the last write that failed for lack of space.
	scarceUntil atomic.Int64

	measuring job.Mutex // held while Take asks the file system

	mu sync.Mutex
	// refused is the size of the last claim, if that failed. The disk counts as
	// full until so much would fit, though a few bytes may be spare.
	refused  int64
	logged   bool // that publishes are refused
	failure  error
	failedAt int64
}

// New returns a Disk. It does no I/O.
func New(cfg Config) *Disk { return &Disk{cfg: cfg} }

// Free returns the volume's free space, or [vfs.Unlimited].
func (d *Disk) Free() (int64, error) { return d.cfg.FS.Free(d.cfg.Dir) }

// Spare returns the free space less MinFreeBytes, and whether half of even
// that reserve is gone.
func (d *Disk) Spare() (spare int64, critical bool, err error) {
	free, err := d.Free()
	if d.unchecked(d.cfg.Clock.Now()) && free == 0 {
		return vfs.Unlimited, false, err // its figure may mean nothing
	}
	return free - d.cfg.MinFreeBytes, free < d.cfg.MinFreeBytes/2, err
}

// TryTake claims n bytes if they are known to be spare. It never waits, so any
// lock may be held. Now is on the steady clock.
func (d *Disk) TryTake(n, now int64) bool {
	return d.unchecked(now) || now < d.expires.Load() && d.credit.Add(-n) >= 0
}

// Take claims n bytes if they are spare, as a rule without a system call. While
// one caller measures, the others go on with what is left of the credit.
func (d *Disk) Take(n, now int64) error {
	expires := d.expires.Load()
	if stale := now >= expires && !d.unchecked(now); !stale || !d.expires.CompareAndSwap(expires, math.MaxInt64) {
		if d.TryTake(n, now) {
			return nil
		}
	}
	d.measuring.Lock()
	defer d.measuring.Unlock()
	free, err := d.Free()
	if err != nil {
		d.expires.Store(0)
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	spare := free - d.cfg.MinFreeBytes - n
	d.credit.Store(spare >> 1)
	d.expires.Store(job.Later(d.cfg.Clock.Now(), measureEvery))
	if spare < 0 {
		d.refused = n
		return d.fullError(free)
	}
	if d.logged {
		d.cfg.Logger.Info("the disk has room again")
	}
	d.refused, d.logged = 0, false
	return nil
}

// HasSpare reports whether, when last measured, the disk had n bytes to spare.
func (d *Disk) HasSpare(n int64) bool {
	return d.credit.Load() >= n || d.unchecked(d.cfg.Clock.Now())
}

func (d *Disk) unchecked(now int64) bool {
	return d.cfg.MinFreeBytes == 0 && now >= d.scarceUntil.Load()
}

func (d *Disk) fullError(free int64) error {
	return fmt.Errorf("%w: %d bytes are free, and --min-free-bytes is %d", ErrFull, free, d.cfg.MinFreeBytes)
}

// LogRefusal says why publishes are refused, once until there is room again.
func (d *Disk) LogRefusal(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.logged {
		d.logged = true
		d.cfg.Logger.Error("refusing publishes", "error", cause)
	}
}

// Shortfall returns how many bytes must be freed for publishes to fit, and if
// that is any, an [ErrFull].
func (d *Disk) Shortfall() (int64, error) {
	if d.unchecked(d.cfg.Clock.Now()) {
		return 0, nil
	}
	free, err := d.Free()
	if err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if spare := free - d.cfg.MinFreeBytes - max(d.refused, 1); spare < 0 {
		return -spare, d.fullError(free)
	}
	return 0, nil
}

// Explain marks the file system's "no space" as [ErrFull], and has free space
// measured again.
func (d *Disk) Explain(err error) error {
	if !vfs.OutOfSpace(err) || errors.Is(err, ErrFull) {
		return err
	}
	d.credit.Store(-1)
	d.scarceUntil.Store(job.Later(d.cfg.Clock.Now(), measureEvery))
	return fmt.Errorf("%w: %w", ErrFull, err)
}

// RecordFailure remembers a file operation that has failed.
func (d *Disk) RecordFailure(err error) {
	err = d.Explain(err)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure, d.failedAt = err, d.cfg.Clock.Now()
}

// Failure returns the last failure, unless it is some seconds old.
func (d *Disk) Failure() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cfg.Clock.Now() >= job.Later(d.failedAt, failureMemory) {
		return nil
	}
	return d.failure
}
