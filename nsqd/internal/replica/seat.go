package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	// A copy that has failed is started again after a delay that doubles between these.
	minRestart = 200 * time.Millisecond
	maxRestart = 5 * time.Second
	// A copy that is lost or has no leader asks for news every newsEvery.
	newsEvery = 2 * time.Second
	// A deleted copy keeps the proof of that for proofFor.
	proofFor = 7 * 24 * time.Hour
)

// A seat is a node's place in one volume: its directory, and whatever copy runs there.
type seat struct {
	host   *Host
	id     ID
	dir    string
	logger *slog.Logger
	state  *stateFile
	// proofs tells a lost copy of its removal.
	proofs chan membership

	// control holds a token while the seat is stopped or started, and guards stop.
	control chan struct{}
	stop    func() error // nil while it is stopped

	mu      sync.Mutex
	copy    *volumeCopy // nil unless one is running
	failure error       // why the last one stopped
}

func (h *Host) openSeat(id ID) (s *seat, err error) {
	s = &seat{
		host: h, id: id, dir: filepath.Join(h.dir, string(id)), logger: h.cfg.Logger.With("volume", id),
		proofs: make(chan membership), control: make(chan struct{}, 1),
	}
	s.state, err = openState(h.cfg.FS, filepath.Join(s.dir, StateName))
	if err == nil {
		err = s.state.journal.Sync() // the last process may not have
	}
	return s, err
}

// isBlank reports whether the seat has no state, no log and no topic, as when a
// crash came while it was being made or erased. It may be of a volume that no
// other node knows, so no proof of its removal would ever come.
func (s *seat) isBlank() bool {
	isEmpty := func(dir string) bool {
		names, err := s.host.cfg.FS.List(filepath.Join(s.dir, dir))
		return errors.Is(err, fs.ErrNotExist) || err == nil && len(names) == 0
	}
	saved := s.state.get()
	return saved.Self == 0 && saved.Ended == 0 && isEmpty(LogDir) && isEmpty(StoreDir)
}

func (s *seat) running() (*volumeCopy, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.copy, s.failure
}

func (s *seat) setRunning(c *volumeCopy, failure error) {
	s.mu.Lock()
	s.copy, s.failure = c, failure
	s.mu.Unlock()
	s.host.changed.raise()
}

// whileStopped runs f while no copy runs, and then starts the seat unless the host is closed.
func (s *seat) whileStopped(f func() error) (err error) {
	s.control <- struct{}{}
	defer func() { <-s.control }()
	if s.stop != nil {
		err = s.stop()
		s.stop = nil
	}
	if s.host.ctx.Err() != nil {
		return errors.Join(err, s.state.journal.Close())
	}
	err = f()
	if s.host.seat(s.id) == s {
		s.start()
	}
	s.host.changed.raise()
	return err
}

func (s *seat) start() {
	ctx, cancel := context.WithCancel(s.host.ctx)
	var (
		running sync.WaitGroup
		err     error
	)
	running.Go(func() { err = s.run(ctx) })
	running.Go(func() { s.seekNews(ctx) })
	s.stop = func() error {
		cancel()
		running.Wait()
		return err
	}
}

// run keeps a copy running. It returns the error of its closing.
func (s *seat) run(ctx context.Context) error {
	for delay := minRestart; ; delay = min(2*delay, maxRestart) {
		started := time.Now()
		err := s.runOnce(ctx)
		if ctx.Err() != nil {
			return err
		}
		if removed, ok := errors.AsType[errRemoved](err); ok {
			err = s.end(removed.proof)
		} else if errors.Is(err, errLost) {
			s.logger.Error("this copy stops voting, and waits to be replaced", "reason", err)
			s.setRunning(nil, err)
			err = s.state.save(func(s *state) { s.Lost = true })
		}
		if err != nil {
			s.setRunning(nil, err)
			s.host.cfg.Jobs.Report(fmt.Errorf("volume %s: %w", s.id, err))
			if time.Since(started) > 2*maxRestart {
				delay = minRestart
			}
			ctxtime.Sleep(ctx, delay)
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

// runOnce does what the state calls for, until that fails or ctx ends.
func (s *seat) runOnce(ctx context.Context) error {
	saved := s.state.get()
	if saved.Ended != 0 {
		return s.keepProof(ctx, time.Unix(0, saved.Ended))
	}
	if saved.Lost {
		select {
		case <-ctx.Done():
			return nil
		case proof := <-s.proofs:
			return errRemoved{proof}
		}
	}
	c := newCopy(ctx, s)
	err := c.checkMembership(saved.Membership)
	if err == nil {
		err = c.open(s.dir)
	}
	if err != nil {
		c.discard()
		return withoutCancel(err)
	}
	s.setRunning(c, nil)
	defer s.setRunning(nil, nil)
	return c.run()
}

func withoutCancel(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// end records the proof that the copy is to be deleted.
func (s *seat) end(proof membership) error {
	s.logger.Info("deleting this copy", "dissolved", proof.Dissolved)
	defer s.host.changed.raise()
	ended := func(saved *state) { *saved = state{Membership: proof, Ended: s.host.cfg.Jobs.Wall()} }
	err := s.state.save(ended)
	if vfs.OutOfSpace(err) {
		// Without its log the copy is lost, and learns of its removal again.
		err = errors.Join(s.remove(LogDir), s.remove(StoreDir), s.state.save(ended))
	}
	return err
}

// keepProof deletes all but the state, and in the end that too.
func (s *seat) keepProof(ctx context.Context, ended time.Time) error {
	if err := errors.Join(s.remove(LogDir), s.remove(StoreDir)); err != nil {
		return err
	}
	keep := proofFor + s.host.cfg.Jobs.Until(ended)
	if !s.state.get().Membership.valid() {
		keep = 0 // it never was a volume
	}
	if ctxtime.Sleep(ctx, keep) {
		s.host.workers.start(func() {
			s.host.cfg.Jobs.Report(s.whileStopped(func() error {
				if s.state.get().Ended == 0 {
					return nil // it has been joined again
				}
				return s.erase()
			}))
		})
		<-ctx.Done()
	}
	return nil
}

// erase deletes the directory of a seat that is stopped.
func (s *seat) erase() error {
	s.host.dropSeat(s)
	return errors.Join(s.state.journal.Close(), s.remove(""))
}

// remove durably deletes something in the seat's directory.
func (s *seat) remove(name string) error {
	path := filepath.Join(s.dir, name)
	if err := vfs.RemoveAll(s.host.cfg.FS, path); err != nil {
		return err
	}
	return s.host.cfg.FS.SyncDir(filepath.Dir(path))
}

// become makes the stopped seat a new member, with an empty log. What its store
// has is all committed, and so stays.
func (s *seat) become(next state) error {
	fsys, old := s.host.cfg.FS, s.state.get()
	if old.Self != 0 && !old.Lost {
		if err := s.state.save(func(s *state) { s.Lost = true }); err != nil {
			return err
		}
	}
	if old.Ended != 0 {
		if err := s.remove(StoreDir); err != nil { // it may be half deleted
			return err
		}
	}
	if err := fsys.Mkdir(filepath.Join(s.dir, StoreDir)); err != nil {
		return err
	}
	if err := errors.Join(s.remove(LogDir), fsys.SyncDir(s.host.dir), fsys.SyncDir(s.host.cfg.Dir)); err != nil {
		return err
	}
	s.setRunning(nil, nil)
	return s.state.save(func(s *state) { *s = next })
}

// seekNews finds out whether a copy that is out of touch with its volume is still wanted.
func (s *seat) seekNews(ctx context.Context) {
	for ctxtime.Sleep(ctx, newsEvery) {
		c, _ := s.running()
		saved, pristine := s.state.get(), false
		if c != nil {
			leaderless := false
			c.group.do(func() { leaderless, pristine = c.group.leader == 0, c.group.last == foundingEntry.Index })
			if !leaderless {
				continue
			}
			pristine = pristine && len(c.machine.store.Topics()) == 0 // a fill comes before the log's first entry
		} else if !saved.Lost {
			continue
		}
		proof, found := s.askAround(ctx, saved, pristine)
		if found && c != nil {
			c.fail(errRemoved{proof})
		} else if found {
			select {
			case s.proofs <- proof:
			default:
			}
		}
	}
}

// askAround returns any proof that this node should have no copy. A pristine one
// has no topic, and has had no entry since the founding.
func (s *seat) askAround(ctx context.Context, saved state, pristine bool) (proof membership, found bool) {
	h, self := s.host, s.host.cfg.Cluster.Self().ID
	absentees := 0
	for _, n := range h.cfg.Cluster.Nodes() {
		if !saved.Membership.hasNode(n.ID) && !slices.Contains(n.Volumes, s.id) {
			continue
		}
		r, err := h.ask(ctx, n.ID, hello{Purpose: forNews, Volume: s.id})
		if err != nil {
			continue
		}
		m := r.Membership
		if m.Dissolved || m.valid() && !m.hasNode(self) && (r.Leads || saved.Self != 0 && m.removed(saved.Self)) &&
			m.NextID > saved.Self {
			return m, true
		}
		if c, _ := s.running(); c != nil {
			c.group.do(func() { c.group.learnCommitLocked(m) })
		}
		if r.Answer == absent && !m.valid() {
			absentees++
		}
	}
	gone := 0
	for _, x := range saved.Membership.Members {
		if x.Node != self && h.isGone(x) {
			gone++
		}
	}
	// The founding failed, so there never was a volume. If all the others are gone,
	// nobody can say so, and the copy stays to show what may be a loss.
	return membership{}, pristine && absentees > 0 && absentees+gone == replication.Copies-1
}
