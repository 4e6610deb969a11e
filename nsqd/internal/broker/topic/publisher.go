package topic

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

const (
	// A capped topic rolls often enough to have capSegments segments when it is
	// full, so that making room never takes more than that share of it.
	capSegments = 8
	// roomAttempts caps the times that a publish makes room and finds it taken.
	roomAttempts = 16
	// segmentOverhead is at least what an empty segment takes.
	segmentOverhead = 128
)

// errUnmeasured says that the disk must be asked whether a draft fits.
var errUnmeasured = errors.New("free space must be measured")

// A Mode says how a batch is published. The zero value lets each Publish have
// its own result.
type Mode struct {
	// Atomic stores all or none. Duplicates are left out, and are no failure.
	Atomic bool
	// Fatal picks the refusals behind which nothing is stored. Nil picks none.
	Fatal func(error) bool

	// moved messages are safe where they come from: nothing is dropped for them,
	// and they are synced whatever the topic's policy.
	moved bool
	// oversize lets in a message larger than max_bytes, unless the topic is past that.
	oversize bool
	// commits is the token whose staged messages these are. max_bytes has let
	// them in already.
	commits string
	// originals has, by dedup id, what other parts have stored already.
	originals map[string]broker.Publish
}

// StopsAt reports whether p's result keeps the rest of its batch from being stored.
func (m Mode) StopsAt(p *broker.Publish) bool {
	return p.Err != nil && m.Fatal != nil && m.Fatal(p.Err)
}

// A publisher decides a topic's publishes: it checks them, numbers them and
// proposes them, all under one lock. No system call is made under it.
type publisher struct {
	topic *Topic
	// tokens lets one step at a time be decided for a given transaction.
	tokens keyLocks
	// routing is read-locked while a mandatory publish is decided, and
	// write-locked while a channel's filter changes.
	routing sync.RWMutex
	// offering is held by whoever finishes the oldest pending publish. It guards the next group.
	offering     sync.Mutex
	offeredEnd   uint64 // follows all that is finished and may be in the log
	unsweptBytes int64  // finished since they last hastened a sweep

	messages, messageBytes, duplicates atomic.Uint64
	lastUsed                           atomic.Int64

	mu        sync.Mutex
	closed    bool
	flowing   bool   // new messages are released
	next      uint64 // the proposed counter
	idBase    uint64
	newest    int64 // the time of the last publish; the next gets none earlier
	sinceSeal int64 // bytes proposed since the last seal for max_bytes
	pending   pendingList
}

func (p *publisher) init(t *Topic) {
	log := t.store.Log()
	p.topic, p.offeredEnd = t, t.store.End()
	p.next, p.idBase, p.newest = max(log.Next(), t.store.End()), log.NextIDBase(), log.Newest()
	p.lastUsed.Store(t.jobs.Now())
}

// setFlowing says whether new messages are released. If that is a change, it
// waits for those decided before, and returns the sequence that follows them.
func (p *publisher) setFlowing(flowing bool) (boundary uint64, changed bool) {
	p.mu.Lock()
	boundary, changed, p.flowing = p.next, p.flowing != flowing, flowing
	p.mu.Unlock()
	if changed {
		p.flush()
	}
	return boundary, changed
}

func (p *publisher) isFlowing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flowing
}

// whileRerouting runs f while no mandatory publish is under way, so that none
// is accepted by one filter and then meets another.
func (p *publisher) whileRerouting(f func() error) error {
	p.routing.Lock()
	defer p.routing.Unlock()
	p.flush()
	return f()
}

// flush returns once every publish that was proposed before it is finished. Those
// have the sequences below end.
func (p *publisher) flush() (end uint64) {
	p.mu.Lock()
	last, end := p.pending.tail, p.next
	p.mu.Unlock()
	_ = last.Wait() // its own caller hears of a failure
	return end
}

func (p *publisher) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.flush()
}

// Submit has a batch of plain publishes written, with one write, and fills in
// their results. It keeps no reference to the batch. An error befell all of it;
// else the results hold once the Pending, which may be nil, has been waited for.
func (t *Topic) Submit(batch []broker.Publish, mode Mode) (_ *Pending, err error) {
	if mode.originals, err = t.originalsElsewhere(batch); err != nil {
		return nil, err
	}
	return t.makingRoom(!mode.moved, func() (*Pending, int64, error) {
		pending, size, err := t.publisher.append(batch, mode)
		if err == nil {
			t.publisher.countDuplicates(batch, mode)
		} else if mode.oversize && errors.Is(err, broker.ErrTopicFull) {
			size = 0
		} else if limit := t.policies.current().MaxBytes; mode.moved && errors.Is(err, broker.ErrTopicFull) &&
			limit > 0 && size+segmentOverhead > limit {
			err = fmt.Errorf("%w: %w", move.ErrTooLarge, err)
		}
		return pending, size, err
	})
}

func (p *publisher) countDuplicates(batch []broker.Publish, mode Mode) {
	for i := 0; i < len(batch) && !mode.StopsAt(&batch[i]); i++ {
		if batch[i].Duplicate {
			p.duplicates.Add(1)
		}
	}
}

// makingRoom runs publish, and again whenever it was refused for want of size
// bytes and those have been freed. Only with mayDrop is on_full heeded.
func (t *Topic) makingRoom(mayDrop bool, publish func() (_ *Pending, size int64, _ error)) (*Pending, error) {
	for attempt := 1; ; attempt++ {
		pending, size, err := publish()
		again := false
		switch {
		case err == nil || attempt == roomAttempts || errors.Is(err, errTooDeep) || errors.Is(err, move.ErrTooLarge):
		case errors.Is(err, broker.ErrDiskFull):
			again = t.set.cfg.Reclaimer.claim(size) == nil && t.set.cfg.Reclaimer.claimOnPeers(t.set, size) == nil
		case errors.Is(err, broker.ErrTopicFull):
			again = t.shrinkAllFor(size, mayDrop)
		}
		if !again {
			return pending, err
		}
	}
}

// append decides a batch and has it written. It returns what the batch takes on
// disk, or would have.
func (p *publisher) append(batch []broker.Publish, mode Mode) (_ *Pending, size int64, err error) {
	d := newDraft()
	defer d.recycle()
	for taken := int64(0); ; d.reset() {
		switch pending, blocker, err := p.decide(d, batch, mode, taken); {
		case blocker != nil:
			_ = blocker.Wait() // whether this is a repeat depends on how that one ends
		case errors.Is(err, errUnmeasured):
			if taken, err = d.bytes, p.topic.set.cfg.Disk.Take(d.bytes, d.now); err != nil {
				return nil, d.bytes, err
			}
		default:
			return pending.start(err, d.bytes)
		}
	}
}

func isMandatory(p broker.Publish) bool { return p.Options != nil && p.Options.Mandatory }

// decide proposes a batch, unless it has nothing to store or to confirm, or has
// a dedup id that the pending publish blocker has too. The disk has already
// granted it taken bytes.
func (p *publisher) decide(d *draft, batch []broker.Publish, mode Mode, taken int64) (pending, blocker *Pending, err error) {
	t := p.topic
	if slices.ContainsFunc(batch, isMandatory) {
		p.routing.RLock()
		defer p.routing.RUnlock()
	}
	d.now, d.wall, d.elsewhere = t.jobs.Now(), t.jobs.Wall(), mode.originals
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.writableLocked(); err != nil {
		return nil, nil, err
	}
	d.time = max(d.wall, p.newest)
	for i := range batch {
		publish := &batch[i]
		if blocker := p.pending.withDedup(publish.Options); blocker != nil {
			return nil, blocker, nil
		}
		publish.Reset(nil)
		if publish.Err = p.draftLocked(d, publish); publish.Err != nil && mode.Atomic {
			return nil, nil, publish.Err
		}
		if mode.StopsAt(publish) {
			break
		}
	}
	seal := false
	if len(d.entries) > 0 {
		if mode.moved {
			if err := p.checkDepthsLocked(d); err != nil {
				return nil, nil, err
			}
		}
		prepaid := mode.commits != "" || mode.oversize && t.sweeper.fits(0) == nil
		if err := t.sweeper.fits(d.bytes); err != nil && !prepaid {
			return nil, nil, err
		}
		if !t.Ephemeral() && d.bytes > taken && !t.set.cfg.Disk.TryTake(d.bytes, d.now) {
			return nil, nil, errUnmeasured
		}
		if err := t.set.cfg.Volume.Room(d.bytes); err != nil {
			return nil, nil, err
		}
		seal = p.sealsLocked(d.bytes)
	}
	p.countOverflow(d)
	if len(d.entries) == 0 && !d.repeatsStored {
		return nil, nil, nil
	}
	for i := 0; mode.Atomic && i < len(d.entries)-1; i++ {
		d.entries[i].Joined = true
	}
	return p.proposeLocked(d, mode, seal), nil, nil
}

func (p *publisher) writableLocked() error {
	if p.closed {
		return broker.ErrClosed
	} else if err := p.topic.frozenErr(); err != nil {
		return err
	}
	return p.topic.set.cfg.Disk.Explain(p.topic.store.Err())
}

// sealsLocked reports whether n more bytes should start a segment.
func (p *publisher) sealsLocked(n int64) bool {
	limit := p.topic.policies.current().MaxBytes
	if p.sinceSeal += n; limit == 0 || p.sinceSeal <= limit/capSegments {
		return false
	}
	p.sinceSeal = n
	return true
}

// durability returns when a publish is done. A step of a transaction needs the
// staged messages synced too.
func (p *publisher) durability(mode Mode, transaction bool) volume.Durability {
	switch {
	case !mode.moved && !p.topic.policies.current().durable:
		return volume.Written
	case transaction:
		return volume.TopicSynced
	}
	return volume.Synced
}

// proposeLocked numbers a draft's messages, and queues its op.
func (p *publisher) proposeLocked(d *draft, mode Mode, seal bool) *Pending {
	d.op = op.Append{Log: p.topic.store.Log().IDBase(), Seal: seal, Release: p.flowing}
	d.op.First, d.op.IDBase, d.op.Entries = p.next, p.idBase, d.entries
	pending := &Pending{
		publisher: p, appends: true, release: p.flowing,
		first: p.next, count: d.messages, bodyBytes: d.bodyBytes, token: mode.commits,
	}
	pending.records, pending.dedups = d.number(p.idBase+p.next, pending.oneRecord[:0])
	p.next, p.newest = p.next+uint64(d.messages), d.time
	p.pushLocked(pending, &d.op, p.durability(mode, mode.commits != ""))
	return pending
}

func (p *publisher) pushLocked(pending *Pending, o op.Publish, d volume.Durability) {
	pending.size, pending.proposal = o.Size(), p.topic.lane.Propose(o, d)
	p.pending.push(pending)
}
