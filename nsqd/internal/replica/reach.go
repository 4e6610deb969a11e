package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// This file lets any node reach the leader of a volume, with or without a copy.

const (
	// A leader shows those who watch it every beatEvery that it leads. After
	// suspectAfter without that they look for another, and after giveUpAfter
	// they close their streams even if there is none.
	beatEvery    = 2 * tick
	suspectAfter = 8 * tick
	giveUpAfter  = 5 * time.Second
	// The nodes with a copy are asked who leads after a delay that doubles between these.
	minAsk = tick / 10
	maxAsk = tick * 3 / 2
	// A leader is watched until no stream has been open to it for watchFor.
	watchFor = 30 * time.Second
)

// A tenure is one node's lead, as another node sees it.
type tenure struct {
	node string
	term uint64
	// ctx ends when streams to it are of no more use.
	ctx context.Context
	end context.CancelFunc
}

// A lookout keeps track of who leads a volume. The host's mu guards what changes.
type lookout struct {
	host   *Host
	volume ID
	users  int
	unused *time.Timer
	leader *tenure       // nil while none is known
	news   chan struct{} // closed and replaced when leader is set
}

// Reach opens a stream to [Config.OnStream] on the other node that leads a volume.
// Ctx limits only the wait for there to be one. The stream is closed once another
// node leads, or that one has been silent for 5 s.
func (h *Host) Reach(ctx context.Context, id ID) (net.Conn, error) {
	l := h.lookoutFor(id)
	for {
		h.mu.Lock()
		leader, news := l.leader, l.news
		h.mu.Unlock()
		var retry <-chan time.Time
		if leader != nil {
			s, _, _ := h.greet(leader.ctx, leader.node, hello{Purpose: forLeader, Volume: id, Term: leader.term})
			if s != nil {
				return newGuest(s, l.release), nil
			}
			retry = time.After(maxAsk)
		}
		select {
		case <-news:
		case <-retry:
		case <-ctx.Done():
		case <-h.ctx.Done():
		}
		if ctx.Err() != nil || h.ctx.Err() != nil {
			l.release()
			return nil, fmt.Errorf("%w %s, and no node in reach does", volume.ErrNoLeader, id)
		}
	}
}

// ReachNode opens a stream to [Config.OnStream] on another node.
func (h *Host) ReachNode(node string) (net.Conn, error) {
	s, r, err := h.greet(h.ctx, node, hello{Purpose: forNode})
	if s == nil {
		return nil, fmt.Errorf("%w: node %.40q is not in reach: %w", volume.ErrNoLeader, node, cmp.Or(err, errors.New(string(r.Answer))))
	}
	return newGuest(s, func() {}), nil
}

// A guest is a stream that has been given to another package.
type guest struct {
	net.Conn
	close func()
}

func newGuest(s *framing.Stream, onClose func()) guest {
	return guest{s.Conn(), sync.OnceFunc(func() {
		s.Close()
		onClose()
	})}
}

func (g guest) Close() error {
	g.close()
	return nil
}

// lookoutFor returns a lookout, which the caller must release.
func (h *Host) lookoutFor(id ID) *lookout {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.lookouts[id]
	if l == nil {
		l = &lookout{host: h, volume: id, news: make(chan struct{})}
		ctx, cancel := context.WithCancel(h.ctx)
		l.unused = time.AfterFunc(watchFor, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			if l.users == 0 && h.lookouts[id] == l {
				delete(h.lookouts, id)
				cancel()
			}
		})
		h.lookouts[id] = l
		h.workers.start(func() { l.run(ctx) })
	}
	l.users++
	return l
}

func (l *lookout) release() {
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	if l.users--; l.users == 0 {
		l.unused.Reset(watchFor)
	}
}

func (l *lookout) set(leader *tenure) {
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	if l.leader = leader; leader != nil {
		close(l.news)
		l.news = make(chan struct{})
	}
}

func (l *lookout) run(ctx context.Context) {
	var (
		suspect *tenure // the leader, if it has fallen silent
		giveUp  *time.Timer
	)
	for {
		found, ok := l.find(ctx)
		if !ok {
			return
		}
		leader := suspect
		if suspect == nil || !giveUp.Stop() || suspect.node != found.node || suspect.term != found.term {
			if suspect != nil {
				suspect.end()
			}
			leader = &tenure{node: found.node, term: found.term}
			leader.ctx, leader.end = context.WithCancel(ctx)
		}
		l.set(leader)
		found.beats.Timeout = suspectAfter
		err := found.beats.Discard()
		found.beats.Close()
		l.set(nil)
		// One that has said goodbye may have answers under way.
		if suspect, giveUp = nil, time.AfterFunc(giveUpAfter-suspectAfter, leader.end); errors.Is(err, os.ErrDeadlineExceeded) {
			suspect = leader
		}
	}
}

// A sighting is a node's answer to whether it leads. If so, it has the stream of its beats.
type sighting struct {
	node  string
	term  uint64
	beats *framing.Stream
}

// find asks the nodes that have a copy, each at its own pace, until one leads.
func (l *lookout) find(ctx context.Context) (found sighting, ok bool) {
	h := l.host
	searching, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, asked := make(chan sighting), make(map[string]bool)
	for delay := minAsk; ctx.Err() == nil; delay = min(2*delay, maxAsk) {
		for _, n := range h.cfg.Cluster.Nodes() {
			if !asked[n.ID] && slices.Contains(n.Volumes, l.volume) {
				asked[n.ID] = h.workers.start(func() {
					s, r, _ := h.greet(ctx, n.ID, hello{Purpose: forWatch, Volume: l.volume})
					select {
					case answers <- sighting{n.ID, r.Term, s}:
					case <-searching.Done():
						if s != nil {
							s.Close()
						}
					}
				})
			}
		}
		for round := time.After(delay); round != nil; {
			select {
			case found = <-answers:
				if delete(asked, found.node); found.beats != nil {
					return found, true
				}
			case <-round:
				round = nil
			case <-ctx.Done():
				round = nil
			}
		}
	}
	return found, false
}

// servedLead returns the lead whose topics are open, or nil.
func (c *volumeCopy) servedLead() (lead *Lead) {
	c.group.do(func() {
		if l := c.steward.lead.Load(); l != nil && !l.ended() && c.group.peers.ownReportLocked().Serving {
			lead = l
		}
	})
	return lead
}

// serveGuest serves a stream of Reach, ReachNode or a lookout.
func (h *Host) serveGuest(s *framing.Stream, hi hello) {
	var lead *Lead
	if seat := h.seat(hi.Volume); seat != nil {
		if c, _ := seat.running(); c != nil {
			lead = c.servedLead()
		}
	}
	r := reply{Answer: welcome}
	if lead != nil {
		r.Term = lead.term
	}
	if hi.Purpose != forNode && lead == nil || hi.Purpose == forLeader && hi.Term != r.Term || h.cfg.OnStream == nil {
		r.Answer = down
	}
	if framing.SendJSON(s, frameReply, r) != nil || r.Answer != welcome {
		return
	}
	if hi.Purpose != forWatch {
		h.cfg.OnStream(newGuest(s, func() {}), lead)
		return
	}
	beat := time.NewTicker(beatEvery)
	defer beat.Stop()
	for err := error(nil); err == nil; {
		select {
		case <-beat.C:
			_, err = s.Write([]byte{0})
		case <-lead.done:
			return
		case <-lead.yield:
			return
		}
	}
}
