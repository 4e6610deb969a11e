package disk

import (
	"errors"
	"log/slog"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func newDisk(free, minFree int64) *Disk {
	fs := faultfs.New()
	fs.SetCapacity(free)
	return New(Config{FS: fs, Dir: "/", MinFreeBytes: minFree, Clock: job.NewClock(time.Now), Logger: slog.New(slog.DiscardHandler)})
}

func TestTake(t *testing.T) {
	for _, tc := range []struct {
		name                        string
		free, minFree, n, shortfall int64
	}{
		{"all that is spare fits", 100, 40, 60, 0},
		{"a refusal leaves the disk full", 100, 40, 70, 10},
		{"no minimum, no check", 0, 0, 70, 0},
	} {
		d := newDisk(tc.free, tc.minFree)
		err := d.Take(tc.n, d.cfg.Clock.Now())
		if shortfall, _ := d.Shortfall(); errors.Is(err, ErrFull) != (tc.shortfall > 0) || shortfall != tc.shortfall {
			t.Errorf("%s: got %v, and a shortfall of %d", tc.name, err, shortfall)
		}
	}
}

func TestFailureIsRememberedForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(0, 0)
		d.RecordFailure(syscall.ENOSPC)
		for _, want := range []error{ErrFull, nil} {
			if failure, refusal := d.Failure(), d.Take(1, d.cfg.Clock.Now()); !errors.Is(failure, want) || !errors.Is(refusal, want) {
				t.Errorf("got %v and %v, want %v", failure, refusal, want)
			}
			time.Sleep(failureMemory)
		}
	})
}
