package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// errRemoved means that a copy has proof of its removal. The proof comes with it.
type errRemoved struct{ proof membership }

func (errRemoved) Error() string { return "the copy is no longer a member" }

// A volumeCopy is one run of a seat, from its files' opening to its first failure.
type volumeCopy struct {
	host   *Host
	id     ID
	self   uint64
	logger *slog.Logger
	state  *stateFile
	// boot and startStamp let peers tell whether its disk has gone back in time.
	boot, startStamp uint64

	log     raftLog
	group   group
	machine machine
	steward steward
	mender  mender

	// damages counts the times that the store was found damaged.
	damages atomic.Uint64
	unsound atomic.Bool
	// damagedAt is when it last stopped being sound, in Unix nanoseconds.
	damagedAt atomic.Int64

	ctx     context.Context // its cause is the failure
	fail    context.CancelCauseFunc
	workers workers
}

// workers is a set of goroutines that can be added to until it is waited for.
type workers struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// start reports whether f will run.
func (w *workers) start(f func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.running.Go(f)
	}
	return !w.closed
}

func (w *workers) wait() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.running.Wait()
}

func newCopy(ctx context.Context, s *seat) *volumeCopy {
	saved := s.state.get()
	c := &volumeCopy{host: s.host, id: s.id, self: saved.Self, logger: s.logger, state: s.state, boot: rand.Uint64()}
	c.unsound.Store(saved.Unsound)
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c
}

// openLog reads the Raft log, and ties the state to it if it is new.
func (c *volumeCopy) openLog(dir string) error {
	saved := c.state.get()
	if err := c.log.open(&c.host.cfg, c.host.logCache, filepath.Join(dir, LogDir), saved, c.noteLogDamage); err != nil {
		return err
	}
	if c.startStamp = c.log.log.End(); saved.Log != 0 {
		return nil
	}
	return c.state.save(func(s *state) { s.Log = c.log.log.IDBase() })
}

// noteLogDamage runs before the log can forget that it was damaged.
func (c *volumeCopy) noteLogDamage() {
	err := c.state.save(func(s *state) { s.Lost = true })
	c.fail(errors.Join(fmt.Errorf("%w: its Raft log is damaged", errLost), err))
}

// open recovers the copy's files. The caller must go on to call run or discard.
func (c *volumeCopy) open(dir string) error {
	c.mender.init(c)
	if err := c.openLog(dir); err != nil {
		return err
	}
	last, _ := c.log.LastIndex()
	if err := c.machine.open(c, filepath.Join(dir, StoreDir), last); err != nil {
		return err
	}
	c.steward.init(c)
	if err := c.group.open(c); err != nil {
		return err
	}
	return context.Cause(c.ctx)
}

// run returns the reason why the copy has stopped, with its files closed.
func (c *volumeCopy) run() error {
	for _, work := range []func() error{
		c.group.writeEntries, c.group.applyEntries, c.keepTime,
		c.machine.keepCheckpoints, c.steward.serveLeads, c.mender.mend, c.scrub,
	} {
		c.workers.start(func() { c.failIf(work()) })
	}
	c.group.do(c.group.peers.connectLocked)
	<-c.ctx.Done()
	c.group.stop()
	c.workers.wait()

	cause := context.Cause(c.ctx)
	if !errors.Is(cause, context.Canceled) {
		c.discard()
		return cause
	}
	return c.close()
}

func (c *volumeCopy) failIf(err error) {
	if err != nil {
		c.fail(err)
	}
}

// close makes the next start quick.
func (c *volumeCopy) close() error {
	if err := c.machine.checkpoint(); err != nil {
		c.discard()
		return err
	}
	return errors.Join(c.machine.close(), c.log.log.Close())
}

// discard closes the files without writing.
func (c *volumeCopy) discard() {
	c.fail(context.Canceled)
	c.machine.discard()
	c.log.discard()
}

// noteDamage runs before anything can act on what the store has lost. A delta
// that finished the missing messages would take them from the sound copies too.
func (c *volumeCopy) noteDamage() {
	c.damages.Add(1)
	if c.unsound.Swap(true) && c.state.get().Unsound {
		return
	}
	c.damagedAt.Store(time.Now().UnixNano())
	c.logger.Error("this copy is damaged, and will be mended from another")
	if lead := c.steward.lead.Load(); lead != nil {
		lead.end()
	}
	c.failIf(c.state.save(func(s *state) { s.Unsound = true }))
	c.mender.needed.raise()
}

// keepTime drives Raft's clock, and all that is done every tick.
func (c *volumeCopy) keepTime() error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var (
		space    diskSpace
		measured time.Time
		stamp    uint64
	)
	for {
		if now := c.log.log.End(); now != stamp || c.machine.freed.Swap(false) || time.Since(measured) >= time.Second {
			var err error
			if space.spare, space.critical, err = c.host.cfg.Disk.Spare(); err != nil {
				return err
			}
			stamp, measured = now, time.Now()
		}
		c.group.do(func() { c.group.tickLocked(space) })
		select {
		case <-c.ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

// diskSpace is what a copy's disk has left.
type diskSpace struct {
	spare int64
	// critical says that the reserve is going too, so the copy takes no entries.
	critical bool
}
