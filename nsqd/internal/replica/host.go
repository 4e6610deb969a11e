package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/pkg/ctxtime"
)

const (
	// logCacheBytes caps the memory that all of a node's Raft logs use for reading.
	logCacheBytes = 4 << 20
	// maxSeats caps the copies on one node.
	maxSeats = 256
	// maxForgotten caps the nodes that an operator has said are gone, and
	// forgetFor is how long that counts.
	maxForgotten = 1024
	forgetFor    = time.Hour
	// A node that has failed to take a copy is not asked again for joinRest.
	joinRest = 5 * time.Second
)

// A Host is a node's copies. It is safe for concurrent use.
type Host struct {
	cfg      Config
	dir      string
	logCache *diskqueue.Cache

	ctx     context.Context
	cancel  context.CancelFunc
	workers workers
	changed signal
	// founding holds a token while the node's own volume is being founded.
	founding chan struct{}

	started, leaving, stopping atomic.Bool

	mu        sync.Mutex
	seats     map[ID]*seat
	lookouts  map[ID]*lookout
	forgotten map[string]time.Time
	resting   map[string]time.Time // the nodes that have failed to take a copy, and when
	news      chan struct{}        // closed and replaced at each change
}

// Open lists a node's copies. Nothing runs before Start.
func Open(cfg Config) (*Host, error) {
	cfg.ReplaceAfter, cfg.ScrubEvery = cmp.Or(cfg.ReplaceAfter, 5*time.Minute), cmp.Or(cfg.ScrubEvery, 24*time.Hour)
	h := &Host{
		cfg: cfg, dir: filepath.Join(cfg.Dir, VolumesDir), changed: newSignal(), founding: make(chan struct{}, 1),
		logCache: diskqueue.NewCache(diskqueue.CacheOptions{Bytes: logCacheBytes, Logger: cfg.Logger}),
		seats:    make(map[ID]*seat), lookouts: make(map[ID]*lookout), news: make(chan struct{}),
		forgotten: make(map[string]time.Time), resting: make(map[string]time.Time),
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	names, err := cfg.FS.List(h.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return h, nil
	}
	for _, name := range names {
		if id := ID(name); err == nil && id.Valid() {
			if h.seats[id], err = h.openSeat(id); err != nil {
				delete(h.seats, id)
			} else if h.seats[id].isBlank() {
				err = h.seats[id].erase()
			}
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", h.dir, err), h.Close())
	}
	return h, nil
}

// Start runs the copies.
func (h *Host) Start() {
	h.workers.start(func() {
		for h.changed.await(h.ctx) {
			h.mu.Lock()
			close(h.news)
			h.news = make(chan struct{})
			h.mu.Unlock()
			if h.cfg.OnChange != nil {
				h.cfg.OnChange()
			}
		}
	})
	for _, s := range h.allSeats() {
		_ = s.whileStopped(func() error { return nil })
	}
	h.started.Store(true)
}

// Close stops every copy. Leads that HandOver has not passed on just end.
func (h *Host) Close() (err error) {
	h.cancel()
	h.workers.wait()
	for _, s := range h.allSeats() {
		err = errors.Join(err, s.whileStopped(nil))
	}
	return err
}

func (h *Host) seat(id ID) *seat {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seats[id]
}

func (h *Host) allSeats() []*seat {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.SortedFunc(maps.Values(h.seats), func(a, b *seat) int { return cmp.Compare(a.id, b.id) })
}

// addSeat returns the seat of a volume, which it makes if need be.
func (h *Host) addSeat(id ID) (*seat, error) {
	if s := h.seat(id); s != nil {
		return s, nil
	}
	s, err := h.openSeat(id)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.seats) >= maxSeats {
		return nil, fmt.Errorf("the node has or had copies of %d volumes", maxSeats)
	}
	h.seats[id] = cmp.Or(h.seats[id], s)
	return h.seats[id], nil
}

func (h *Host) dropSeat(s *seat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.seats, s.id)
}

// OwnVolume returns the newest volume that this node has founded and is still in, or "".
func (h *Host) OwnVolume() (own ID) {
	self := h.cfg.Cluster.Self().ID
	h.mu.Lock()
	defer h.mu.Unlock()
	var newest int64
	for id, s := range h.seats {
		if saved := s.state.get(); saved.Ended == 0 && saved.Membership.Founder == self && (own == "" || saved.Membership.Founded > newest) {
			own, newest = id, saved.Membership.Founded
		}
	}
	return own
}

// SetLeaving has the node give up every lead, and has each of its copies replaced
// if some node can take it. With false it ends that.
func (h *Host) SetLeaving(leaving bool) { h.leaving.Store(leaving) }

func (h *Host) declines(id ID) bool { return h.cfg.Declines != nil && h.cfg.Declines(id) }

// Forget has the copies of a node that is away replaced now, in the volumes that
// this one leads or comes to lead. The node is named by its identity or its address.
func (h *Host) Forget(node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.forgotten, func(_ string, at time.Time) bool { return time.Since(at) > forgetFor })
	if len(h.forgotten) < maxForgotten {
		h.forgotten[node] = time.Now()
	}
}

// isGone reports whether a member that is away is known not to come back.
func (h *Host) isGone(x member) bool {
	h.mu.Lock()
	forgotten := time.Since(h.forgotten[x.Node]) < forgetFor || time.Since(h.forgotten[x.Address]) < forgetFor
	h.mu.Unlock()
	nodes := h.cfg.Cluster.Nodes()
	alive := slices.ContainsFunc(nodes, func(n Node) bool { return n.ID == x.Node })
	return !alive && (forgotten || x.Address != "" && slices.ContainsFunc(nodes, func(n Node) bool { return n.Address == x.Address }))
}

// candidates returns, in a random order, those of nodes that would take a copy
// of a volume with the given founder.
func (h *Host) candidates(nodes []Node, founder string) []Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.resting, func(_ string, since time.Time) bool { return time.Since(since) > joinRest })
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool {
		return !n.Holds && n.ID != founder || !h.resting[n.ID].IsZero()
	})
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

// HandOver ends each lead gracefully and passes it on, for a node that is about
// to stop. It also waits for leaders that are stopping, and need this node's copy to
// commit their last entries.
func (h *Host) HandOver(ctx context.Context) {
	h.stopping.Store(true)
	for started := time.Now(); ; {
		busy := false
		for _, s := range h.allSeats() {
			if c, _ := s.running(); c != nil {
				// Others may have been told to stop a moment later.
				busy = c.handingOver() || busy || time.Since(started) < tick
			}
		}
		if !busy || !ctxtime.Sleep(ctx, tick/10) {
			return
		}
	}
}

// handingOver takes the next step for a node that is stopping, and reports whether there is more.
func (c *volumeCopy) handingOver() (busy bool) {
	g, s := &c.group, &c.steward
	g.do(func() {
		s.reviewLocked()
		g.peers.reportLocked()
		if leader := g.peers.byID[g.leader]; leader != nil {
			busy = leader.inTouch() && leader.report.Stopping && leader.report.Serving
		}
		busy = busy || s.lead.Load() != nil || s.leadsLocked() && g.raft.BasicStatus().LeadTransferee != 0 ||
			// Its vote may be needed by the one that it has handed over to.
			g.leader == 0 && time.Since(s.since) < tick
	})
	return busy
}

// Accept serves one stream from a node, and closes it.
func (h *Host) Accept(conn net.Conn, node string) {
	s := framing.NewStream(h.ctx, conn, silence)
	defer s.Close()
	served := make(chan struct{})
	if h.started.Load() && h.workers.start(func() {
		defer close(served)
		h.serve(s, node)
	}) {
		<-served
	}
}

func (h *Host) serve(s *framing.Stream, node string) {
	hi, err := framing.ReceiveJSON[hello](s, frameHello)
	if err != nil || !hi.Volume.Valid() && hi.Purpose != forNode {
		return
	}
	switch hi.Purpose {
	case forWatch, forLeader, forNode:
		h.serveGuest(s, hi)
		return
	case forJoin:
		_ = framing.SendJSON(s, frameReply, reply{Answer: h.join(hi, node)}) // the sender gives this member up
		return
	}
	var (
		r     reply
		saved state
		c     *volumeCopy
	)
	if seat := h.seat(hi.Volume); seat != nil {
		saved = seat.state.get()
		c, _ = seat.running()
	}
	r.Membership = saved.Membership
	answer := func(a answer) error {
		r.Answer = a
		return framing.SendJSON(s, frameReply, r)
	}
	switch {
	case saved.Self == 0 || saved.Lost || hi.Purpose != forNews && hi.To != saved.Self:
		_ = answer(absent)
	case c == nil:
		_ = answer(down)
	case hi.Purpose == forNews:
		c.group.do(func() { r.Membership, r.Leads = c.group.members, c.steward.serving })
		_ = answer(welcome)
	case hi.Purpose == forRaft:
		c.serveStream(s, func() { c.group.peers.receive(s, hi, node, answer) })
	case hi.Purpose == forFill:
		c.serveStream(s, func() { c.serveFill(s, hi, node, answer) })
	}
}

// serveStream runs serve as one of the copy's workers, and closes s if the copy stops first.
func (c *volumeCopy) serveStream(s *framing.Stream, serve func()) {
	defer context.AfterFunc(c.ctx, s.Close)()
	served := make(chan struct{})
	if c.workers.start(func() {
		defer close(served)
		serve()
	}) {
		<-served
	}
}
