package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
)

// startTimeout bounds the wait for a broker to start.
const startTimeout = time.Minute

// logTail is how many bytes of a broker's log are shown when a trial fails.
const logTail = 8 << 10

// A trial is one contender's run of one workload, on a fresh directory. It owns
// the broker and the connections made for it, and ends them all when it ends.
type trial struct {
	*suite
	who      contender
	dir      string
	ctx      context.Context
	fail     context.CancelCauseFunc // for goroutines in the background
	log      func() string           // what the nsqd has printed, once there is one
	cleanups []func()
}

// attempt runs work as a trial.
func attempt[T any](ctx context.Context, s *suite, who contender, limit time.Duration, work func(*trial) (T, error)) (T, error) {
	dir, err := os.MkdirTemp(s.data, "millrace-bench-")
	if err != nil {
		return *new(T), err
	}
	defer os.RemoveAll(dir)

	limit = max(limit, s.span(limit))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %v", limit))
	defer cancel()
	t := &trial{suite: s, who: who, dir: dir}
	t.ctx, t.fail = context.WithCancelCause(ctx)
	defer t.unwind(0)
	result, err := work(t)
	if err = t.explain(err); err != nil && t.log != nil && !errors.Is(ctx.Err(), context.Canceled) {
		log := t.log()
		fmt.Fprintf(s.progress, "The log of %s ends:\n%s\n", who, log[max(0, len(log)-logTail):])
	}
	return result, err
}

// explain adds what ended the trial early, if anything did, to an error that may be only its echo.
func (t *trial) explain(err error) error {
	cause := context.Cause(t.ctx)
	switch {
	case err == nil:
		return cause
	case cause == nil || errors.Is(err, cause):
		return err
	}
	return fmt.Errorf("%w (then: %w)", cause, err)
}

func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

// unwind runs all cleanups but the first keep, newest first.
func (t *trial) unwind(keep int) {
	for _, cleanup := range slices.Backward(t.cleanups[keep:]) {
		cleanup()
	}
	t.cleanups = t.cleanups[:keep]
}

// adopt kills a broker at the end of the trial, or as soon as the trial fails:
// that frees every client that is blocked on it.
func (t *trial) adopt(kill func()) {
	context.AfterFunc(t.ctx, kill)
	t.cleanup(kill)
}

func (t *trial) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

// A broker is a running contender.
type broker interface {
	pids() []int
	// declare creates a topic with its channels.
	declare(topic string, channels ...string) error
	// backlog sums the unfinished messages of all channels.
	backlog() (backlog, error)
}

type backlog struct{ waiting, inFlight, deferred int }

func (b *backlog) add(more backlog) {
	*b = backlog{b.waiting + more.waiting, b.inFlight + more.inFlight, b.deferred + more.deferred}
}

// await polls until b holds exactly want. The pause grows with the wait, so that
// it adds little to a short measurement and the polling little to a long one.
func (t *trial) await(b broker, want backlog) error {
	for began := time.Now(); ; {
		got, err := b.backlog()
		if err != nil || got == want {
			return err
		}
		if err := t.sleep(time.Millisecond + time.Since(began)/50); err != nil {
			return fmt.Errorf("the broker holds %+v, want %+v: %w", got, want, err)
		}
	}
}

// settle checks that the broker is left with nothing, and delivered nothing twice.
func (t *trial) settle(b broker, ledgers ...*body.Ledger) error {
	if err := t.await(b, backlog{}); err != nil {
		return err
	}
	for _, l := range ledgers {
		if n := l.Repeats(); n > 0 {
			return fmt.Errorf("%d deliveries were repeats", n)
		}
	}
	return nil
}

// measure times work, which returns how many messages it moved. The sample's value is their rate.
func measure(b broker, work func() (messages int, err error)) (report.Sample, error) {
	before, _, err := used(b)
	if err != nil {
		return report.Sample{}, err
	}
	began := time.Now()
	n, err := work()
	elapsed := time.Since(began)
	if err != nil {
		return report.Sample{}, err
	}
	after, peak, err := used(b)
	return report.Sample{
		Value: float64(n) / elapsed.Seconds(),
		CPU:   (after - before).Seconds() / float64(n),
		Peak:  float64(peak),
	}, err
}

// used sums the CPU time and the peak memory of a broker's processes.
func used(b broker) (cpu time.Duration, peak int64, err error) {
	for _, pid := range b.pids() {
		spent, cpuErr := procfs.CPU(pid)
		held, peakErr := procfs.Peak(pid)
		cpu, peak, err = cpu+spent, peak+held, errors.Join(err, cpuErr, peakErr)
	}
	return cpu, peak, err
}

// numbered returns prefix0, prefix1 and so on.
func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}
