package simulation

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/edge/legacy"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	dataDir      = "/data"
	segmentBytes = 2 << 10
	syncTimeout  = 2 * time.Second
	// saveTimeout is the promised time for a FIN or REQ to be written.
	saveTimeout = 100 * time.Millisecond
	// maxRetries is far more than any fault here needs to pass, at one a second.
	maxRetries = 30
)

// A fault is what goes wrong at one file operation of a run.
type fault struct {
	at int
	// err is the result of that operation, and of those that follow within
	// lasts. Without one, the run ends there.
	err   error
	lasts time.Duration
	// endsAfter, unless zero, ends a run that has err so many operations later.
	endsAfter int
}

// A world is a broker, its disk, and the history of its clients.
type world struct {
	*history
	t      *testing.T
	fsync  bool // publishes are answered after fsync
	fs     *faultfs.FS
	broker *node.Node // nil between runs
	log    logBuffer
	// unsynced is set once a stop has failed to sync: the next process can't
	// know which of the pages that it reads are not on the disk.
	unsynced bool

	mu       sync.Mutex // guards the rest
	fault    fault
	ops      []faultfs.Op // over all runs
	failedAt time.Time
	endedAt  time.Time
}

func newWorld(t *testing.T, fsync bool, f fault) *world {
	w := &world{history: newHistory(), t: t, fsync: fsync, fault: f}
	fs := faultfs.New()
	w.leaveStockFiles(fs)
	w.mount(fs)
	return w
}

// mount puts a disk in use, under the world's fault.
func (w *world) mount(fs *faultfs.FS) {
	w.fs = fs
	fs.SetFault(func(op faultfs.Op) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		f, n := w.fault, len(w.ops)
		w.ops = append(w.ops, op)
		switch {
		case n < f.at || !w.endedAt.IsZero():
		case n == f.at+f.endsAfter && (f.err == nil || f.endsAfter > 0):
			w.endedAt = time.Now()
			fs.CutAt(0)
		case n == f.at:
			err := f.errorOf(op)
			if err != nil || f.lasts > 0 {
				w.failedAt = time.Now()
			}
			return err
		case time.Since(w.failedAt) < f.lasts:
			return f.errorOf(op)
		}
		return nil
	})
}

// spared lists the operations that need none of what an error says is lacking.
var spared = map[error][]faultfs.Kind{
	syscall.ENOSPC: {faultfs.List, faultfs.Read, faultfs.Size, faultfs.Free, faultfs.Remove},
	syscall.EMFILE: {
		faultfs.Mkdir, faultfs.Rename, faultfs.Remove, faultfs.Free,
		faultfs.Read, faultfs.Write, faultfs.Size, faultfs.Truncate, faultfs.Sync,
	},
}

func (f fault) errorOf(op faultfs.Op) error {
	if slices.Contains(spared[f.err], op.Kind) {
		return nil
	}
	return f.err
}

// over reports whether the fault has ended the run. From then on, no answer
// reaches a client.
func (w *world) over() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.endedAt.IsZero()
}

// disturbed reports whether an operation has been made to fail.
func (w *world) disturbed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.failedAt.IsZero()
}

func (w *world) failf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), w.log.String())
}

// try runs a call once, and reports whether its client saw it succeed.
func (w *world) try(call func() error) bool {
	w.t.Helper()
	if w.over() {
		return false
	}
	err := call()
	if err != nil && !w.over() && !w.disturbed() {
		w.failf("with no fault: %v", err)
	}
	return err == nil && !w.over()
}

// insist repeats a call until it succeeds, or the run is over.
func (w *world) insist(call func() error) bool {
	w.t.Helper()
	var last error
	for range maxRetries {
		if ok := w.try(func() error { last = call(); return last }); ok || w.over() {
			return ok
		}
		w.wait(time.Second)
	}
	w.failf("the fault has passed, and still: %v", last)
	return false
}

// wait lets time pass, and the broker do all that falls due.
func (w *world) wait(d time.Duration) {
	if !w.over() {
		time.Sleep(d)
		synctest.Wait()
	}
}

// A rule is a policy, with its fields as JSON.
type rule struct{ topic, channel, fields string }

func policiesOf(t *testing.T, rules []rule) *policy.Set {
	var policies []policy.Policy
	for _, rule := range rules {
		p, err := policy.Parse(rule.topic, rule.channel, []byte(rule.fields))
		if err != nil {
			t.Fatal(err)
		}
		policies = append(policies, p)
	}
	return policy.NewSet(policies, nil)
}

func (w *world) options() node.Options {
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Policies = w.fs, dataDir, policiesOf(w.t, rules)
	o.Logger = slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	o.SegmentBytes, o.SyncTimeout = segmentBytes, syncTimeout
	if !w.fsync {
		o.SyncEvery = 2500
	}
	return o
}

// start starts the broker as nsqd does.
func (w *world) start() {
	w.t.Helper()
	w.insist(func() (err error) {
		o := w.options()
		takeover := legacy.Options{FS: o.FS, Dir: o.Dir, Logger: o.Logger, SegmentBytes: o.SegmentBytes}
		if err = legacy.TakeOver(w.t.Context(), takeover); err == nil {
			w.broker, err = node.Open(o)
		}
		return err
	})
}

// stop stops the broker cleanly, which must keep everything.
func (w *world) stop() {
	if w.over() {
		return
	}
	stopped := w.try(w.broker.Close)
	w.broker = nil
	if !stopped && !w.over() {
		w.unsynced = true
		w.forgetProgress(func(route) bool { return true })
	}
}

// halt ends the broker at once, and returns what is left on the disk.
func (w *world) halt(how ending, seed uint64) (left *faultfs.FS) {
	w.fs.SetFault(nil)
	if how == killed {
		left = w.fs.Kill()
	} else {
		left = w.fs.Crash(seed)
	}
	if w.broker != nil {
		_ = w.broker.Close() // only to end its timers: its disk is gone
		w.broker = nil
	}
	return left
}

// A logBuffer collects a broker's warnings and errors.
type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

func (l *logBuffer) hasError() bool { return strings.Contains(l.String(), "level=ERROR") }
