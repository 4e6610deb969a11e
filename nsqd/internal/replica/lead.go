package replica

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/protocol"
)

// maxWaitingBytes is how much may wait for an entry before publishers are held back.
const maxWaitingBytes = 8 << 20

var (
	// errLeadEnded refuses an op. It may have been proposed, unless it is a publish.
	errLeadEnded error = leadEndedError{}
	errInDoubt         = fmt.Errorf("%w: %w any more", volume.ErrInDoubt, volume.ErrNoLeader)
)

// A leadEndedError is also [store.ErrClosed], whose words would name the wrong cause.
type leadEndedError struct{}

func (leadEndedError) Error() string   { return volume.ErrNoLeader.Error() + " any more" }
func (leadEndedError) Unwrap() []error { return []error{store.ErrClosed, volume.ErrNoLeader} }

// A Lead is a volume for as long as this node leads it. Once it has ended, its
// ops fail, and its pending publishes are in doubt.
type Lead struct {
	copy *volumeCopy
	term uint64
	own  bool
	// firstIndex is at or past the entries of all earlier leads.
	firstIndex uint64

	done    chan struct{}
	endOnce sync.Once
	// yield is closed to ask for a graceful end.
	yield     chan struct{}
	yieldOnce sync.Once

	orphan, alone atomic.Bool
	// room is the bytes that may be proposed until the disks are next heard of.
	// Stale says that they have changed since they last were.
	room  atomic.Int64
	stale atomic.Bool

	mu    sync.Mutex
	lanes map[string]*lane
	// The batches are in order: those that Raft has, and then those that wait.
	proposed, waiting []*batch
	waitingBytes      int
}

var _ volume.Volume = (*Lead)(nil)

func newLead(c *volumeCopy, term uint64) *Lead {
	return &Lead{
		copy: c, term: term, own: c.host.OwnVolume() == c.id, firstIndex: c.machine.position().Index,
		done: make(chan struct{}), yield: make(chan struct{}), lanes: make(map[string]*lane),
	}
}

// ID returns the volume's id.
func (l *Lead) ID() ID { return l.copy.id }

// Own reports whether this node's publishes to replicated topics go to this volume.
func (l *Lead) Own() bool { return l.own }

// Orphan reports whether the volume's founder is gone for good.
func (l *Lead) Orphan() bool { return l.orphan.Load() }

// Alone reports whether the volume has just one copy, as after [Host.Recover].
func (l *Lead) Alone() bool { return l.alone.Load() }

// Dissolve ends the lead, and has the volume deleted on all its members. If that
// fails, the volume is served again. Its topics must be closed, and empty.
func (l *Lead) Dissolve() (err error) {
	err = errLeadEnded
	l.copy.group.do(func() {
		if !l.ended() {
			err = nil
			l.copy.steward.dissolveLocked()
		}
	})
	return err
}

func (l *Lead) end()        { l.endOnce.Do(func() { close(l.done) }) }
func (l *Lead) askToYield() { l.yieldOnce.Do(func() { close(l.yield) }) }

func (l *Lead) ended() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// await reports whether event came before the lead's end.
func (l *Lead) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-l.done:
	}
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// Lanes implements [volume.Volume].
func (l *Lead) Lanes() (lanes []volume.Lane) {
	for _, t := range l.copy.machine.store.Topics() {
		lanes = append(lanes, l.laneOf(t))
	}
	return lanes
}

// Lane implements [volume.Volume].
func (l *Lead) Lane(topic string) (volume.Lane, bool) {
	t := l.copy.machine.store.Topic(topic)
	if t == nil {
		return nil, false
	}
	return l.laneOf(t), true
}

func (l *Lead) laneOf(t *store.Topic) *lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.lanes[t.Name()]; old == nil || old.topic != t {
		l.lanes[t.Name()] = &lane{lead: l, topic: t, sinceSeal: l.copy.host.cfg.SegmentBytes}
	}
	return l.lanes[t.Name()]
}

// CreateTopic implements [volume.Volume].
func (l *Lead) CreateTopic(topic string, o op.CreateTopic) (volume.Lane, error) {
	if protocol.IsEphemeral(topic) {
		return nil, fmt.Errorf("the ephemeral topic %s can't be replicated", topic)
	}
	if err := l.commit(topic, o); err != nil {
		return nil, err
	}
	if lane, ok := l.Lane(topic); ok {
		return lane, nil
	}
	return nil, errLeadEnded
}

// DeleteTopic implements [volume.Volume].
func (l *Lead) DeleteTopic(topic string) error {
	err := l.commit(topic, op.DeleteTopic{})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.lanes, topic)
	return err
}

// Room implements [volume.Volume]. Freeing needs a commit, which needs space, so
// publishes stop while a majority still has its reserve.
func (l *Lead) Room(n int64) error {
	if n > l.room.Load() {
		return fmt.Errorf("%w on most of the nodes that hold volume %s", disk.ErrFull, l.copy.id)
	}
	return nil
}

// AwaitRoom implements [volume.Volume].
func (l *Lead) AwaitRoom(n int64) error {
	if l.Room(n) != nil && l.stale.Swap(false) {
		ctxtime.Sleep(l.copy.ctx, 3*tick)
	}
	return l.Room(n)
}

// Confirm fails if another node may have been leading by the time of the call. A
// leader that is cut off takes a second or two to notice, and its store is out of date.
func (l *Lead) Confirm() error { return l.commit("barrier", op.Barrier{}) }

// commit returns once an op that is not a publish has been applied.
func (l *Lead) commit(topic string, o op.Op) error {
	applied := make(chan struct{})
	encoded := op.Encode(nil, topic, o) // a snapshot is too large to make under the lock
	if len(encoded) > framing.MaxFrameBytes/2 {
		return fmt.Errorf("topic %s: a change of %d bytes is too large to replicate", topic, len(encoded))
	}
	if l.add(batchItem{applied: applied}, func(dst []byte) []byte { return append(dst, encoded...) }) == nil {
		return errLeadEnded
	}
	l.propose()
	if !l.await(applied) {
		return errLeadEnded
	}
	return nil
}

// add puts an op in the next batch and returns that, or nil if the lead has ended.
func (l *Lead) add(item batchItem, encode func([]byte) []byte) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended() {
		return nil
	}
	if n := len(l.waiting); n == 0 || len(l.waiting[n-1].data) >= maxEntryBytes {
		l.waiting = append(l.waiting, &batch{started: time.Now(), left: make(chan struct{}), done: make(chan struct{})})
	}
	b := l.waiting[len(l.waiting)-1]
	before := len(b.data)
	b.data, b.items = encode(b.data), append(b.items, item)
	l.waitingBytes += len(b.data) - before
	return b
}

// propose gives Raft the next batch, unless it has enough.
func (l *Lead) propose() {
	l.mu.Lock()
	ready := len(l.waiting) > 0 && len(l.proposed) < maxUnapplied
	l.mu.Unlock()
	if ready {
		l.copy.group.do(l.proposeLocked)
	}
}

// proposeLocked runs under the group's mu.
func (l *Lead) proposeLocked() {
	for b := l.nextToPropose(); b != nil; b = l.nextToPropose() {
		raft := l.copy.group.raft
		if raft.BasicStatus().GetTerm() != l.term || raft.Propose(b.data) != nil {
			l.end()
		}
		b.data = nil
		close(b.left)
	}
}

func (l *Lead) nextToPropose() *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 || len(l.proposed) >= maxUnapplied || l.ended() {
		return nil
	}
	b := l.waiting[0]
	l.waiting[0], l.waiting, l.proposed = nil, l.waiting[1:], append(l.proposed, b)
	l.waitingBytes -= len(b.data)
	b.started = time.Now()
	return b
}

// takeBatch returns the batch of the entry that is being applied, if it is this
// lead's. All of its term are: a lead starts only when every entry has been applied.
func (l *Lead) takeBatch(term uint64) *batch {
	if l == nil || term != l.term {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.proposed) == 0 {
		return nil
	}
	b := l.proposed[0]
	b.lead = l
	return b
}

// stuck reports whether an entry has taken too long.
func (l *Lead) stuck() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.proposed) > 0 && time.Since(l.proposed[0].started) > commitTimeout
}

// A batch is the ops of one entry.
type batch struct {
	lead    *Lead // set when it is applied
	data    []byte
	items   []batchItem
	started time.Time
	// left is closed when Raft has it, and done when its publishes are applied.
	left, done chan struct{}
}

// A batchItem says who waits for an op.
type batchItem struct {
	// A publish has a lane and a size, and any other op applied.
	lane    *lane
	size    int64
	applied chan struct{}
}

// waiterOf returns what to close when op i has been applied, or nil. A nil batch has none.
func (b *batch) waiterOf(i int) chan struct{} {
	if b == nil {
		return nil
	}
	return b.items[i].applied
}

// finish confirms the publishes of a batch, if there is one.
func (b *batch) finish() {
	if b == nil {
		return
	}
	for _, item := range b.items {
		if item.lane != nil {
			item.lane.unwrittenBytes.Add(-item.size)
		}
	}
	b.lead.mu.Lock()
	b.lead.proposed[0], b.lead.proposed = nil, b.lead.proposed[1:]
	b.lead.mu.Unlock()
	close(b.done)
}
