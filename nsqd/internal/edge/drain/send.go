package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/fill"
	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/ctxtime"
)

const (
	// Before a freeze, consumers get finishGrace to answer what they hold.
	finishGrace = 2 * time.Second
	finishPoll  = 20 * time.Millisecond
	// A volume stays frozen for the last fill at most freezeLimit, and freezePerName
	// more for each topic and channel. Each freeze that fails doubles that, and the
	// rest before the next, up to maxDoublings times.
	freezeLimit   = 3 * time.Second
	freezePerName = 5 * time.Millisecond
	maxDoublings  = 5
	// Consumers are let go announceWait after the switch. Some look the topic up
	// only once then, so gossip must have told of its new node.
	announceWait = 500 * time.Millisecond
)

var (
	errNoPeer   = errors.New("no other live Millrace nsqd that is not draining")
	errOldPeers = errors.New("the other nodes run an older release, which can't adopt a volume: upgrade one, or let consumers empty this node")
	errTooSlow  = errors.New("the last step of the copy took too long")
)

// A sender hands the node's volumes of one copy to its peers, one at a time.
type sender struct {
	Options
	commits commitFile

	// working is held by whoever moves a volume, and guards the next group.
	working job.Mutex
	// from is the volume that was last offered, and as the id that it was offered under.
	from, as string
	failures map[cluster.MemberID]int
	misses   int // freezes that have failed

	mu       sync.Mutex
	progress progress
}

// progress is how far the handover of one drain has come.
type progress struct {
	moved int64
	// localMoved says that the local volume has gone once. Clients may make its names again.
	localMoved bool
	// open, unless nil, is the commit whose volume is still here, and frozen.
	open    *commit
	failure error // of the last try
}

func (s *sender) current() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress
}

func (s *sender) note(change func(*progress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.progress)
}

// next returns the volume that should go now, or nil.
func (s *sender) next() *node.Movable {
	localMoved := s.current().localMoved
	for _, v := range s.Broker.Movables() {
		if has := v.Contents(); has.Messages > 0 || has.Topics > 0 && (v.ID != broker.LocalVolume || !localMoved) {
			return v
		}
	}
	return nil
}

// peers returns the nodes that could adopt a volume, or else why there is none.
func (s *sender) peers() ([]cluster.Host, error) {
	peers := slices.DeleteFunc(slices.Clone(s.Cluster.Hosts()), func(h cluster.Host) bool { return h.ID == s.Cluster.ID() || h.Draining })
	if len(peers) == 0 {
		return nil, errNoPeer
	}
	if peers = slices.DeleteFunc(peers, func(h cluster.Host) bool { return !h.Capable }); len(peers) == 0 {
		return nil, errOldPeers
	}
	return peers, nil
}

// best returns the peer that has failed least. While none fails, all of a node's
// volumes go to the same one, and so keep their order.
func (s *sender) best(peers []cluster.Host) cluster.Host {
	rank := func(h cluster.Host) uint64 {
		hash := fnv.New32a()
		fmt.Fprint(hash, s.Cluster.ID(), h.ID)
		if !h.Holds { // it may be short-lived
			return 1<<32 | uint64(hash.Sum32())
		}
		return uint64(hash.Sum32())
	}
	return slices.MinFunc(peers, func(x, y cluster.Host) int {
		return cmp.Or(cmp.Compare(s.failures[x.ID], s.failures[y.ID]), cmp.Compare(rank(x), rank(y)))
	})
}

// work resolves any open commit, and with handover moves volumes until none is
// left or one fails. It returns how long to rest.
func (s *sender) work(ctx context.Context, handover bool) time.Duration {
	s.working.Lock()
	defer s.working.Unlock()
	if ctx.Err() != nil {
		return 0
	}
	err := s.resolveLocked(ctx)
	for handover && err == nil {
		v := s.next()
		if v == nil {
			break
		}
		err = s.moveLocked(ctx, v)
	}
	if ctx.Err() != nil {
		return 0
	}
	if last := s.current().failure; err != nil && (last == nil || last.Error() != err.Error()) {
		s.Logger.Warn("the handover is held up, and will be tried again", "error", err)
	}
	s.note(func(p *progress) { p.failure = err })
	if err != nil {
		return retryAfter << s.misses
	}
	return pollEvery
}

// moveLocked offers a volume to one peer.
func (s *sender) moveLocked(ctx context.Context, v *node.Movable) error {
	peers, err := s.peers()
	if err != nil {
		return err
	}
	if s.from != v.ID {
		// Ids sort by time, which keeps volumes in order after the peer's restart.
		s.from, s.as = v.ID, fmt.Sprintf("drained-%016x%08x", time.Now().UnixNano(), rand.Uint32())
	}
	peer := s.best(peers)
	if err := s.sendLocked(ctx, v, peer); err != nil {
		s.failures[peer.ID]++
		return fmt.Errorf("%s: %w", peer.Place(), err)
	}
	return s.resolveLocked(ctx)
}

func (s *sender) dial(ctx context.Context, peer cluster.MemberID, timeout time.Duration) (*framing.Stream, error) {
	conn, err := s.Cluster.Dial(ctx, peer, service)
	if err != nil {
		return nil, err
	}
	return framing.NewStream(ctx, conn, timeout), nil
}

// sendLocked copies a volume and commits it. Unless that leaves a commit open,
// the volume is served here as before.
func (s *sender) sendLocked(ctx context.Context, v *node.Movable, peer cluster.Host) error {
	stream, err := s.dial(ctx, peer.ID, offerTimeout)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := ask(stream, frameOffer, offer{Volume: s.as, Bytes: v.Contents().Bytes}); err != nil {
		return err
	}
	stream.Timeout = streamTimeout
	origin := fill.Origin{
		Store: v.Store(), Check: ctx.Err,
		Between: func(_ string, f func() error) error { return f() }, // it is frozen by then
	}
	source, err := fill.NewSource(stream, origin)
	if err == nil {
		err = sendFill(stream, source.SendMost)
	}
	if err == nil {
		source, err = fill.NewSource(stream, origin)
	}
	if err != nil {
		return err
	}
	if err := s.sendRestLocked(ctx, v, stream, source); err != nil {
		s.misses = min(s.misses+1, maxDoublings)
		v.Thaw()
		return err
	}

	c := &commit{Volume: v.ID, As: s.as, Peer: peer.ID, Address: peer.Place(), Messages: v.Contents().Messages}
	s.note(func(p *progress) { p.open = c })
	if err := s.commits.save(c); err != nil {
		return err
	}
	c.adopted, err = ask(stream, frameCommit, struct{}{})
	return err
}

// sendRestLocked freezes a volume, and returns once the peer has all of it on disk.
func (s *sender) sendRestLocked(ctx context.Context, v *node.Movable, stream *framing.Stream, source *fill.Source) error {
	v.StopGranting()
	has := v.Contents()
	for deadline := time.Now().Add(finishGrace); has.InFlight > 0 && time.Now().Before(deadline); has = v.Contents() {
		if !ctxtime.Sleep(ctx, finishPoll) {
			return ctx.Err()
		}
	}
	limit := (freezeLimit + time.Duration(has.Topics+has.Channels)*freezePerName) << s.misses
	late := time.AfterFunc(limit, stream.Close)
	err := v.Freeze()
	if err == nil {
		err = sendFill(stream, source.SendAll)
	}
	if !late.Stop() {
		return fmt.Errorf("%w: the limit was %s", errTooSlow, limit)
	}
	return err
}
