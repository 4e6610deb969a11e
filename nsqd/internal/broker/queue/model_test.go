package queue

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/pkg/protocol"
)

// A message is all that the model knows of one.
type message struct {
	Item
	sent  int64
	spent bool
	alone bool // its holder has had nothing else since it was sent
	retry bool // it goes before the fresh ones of its key
}

// A model drives a Queue at random, beside a naive account of what it must do.
type model struct {
	*testing.T
	rng     *rand.Rand
	q       *Queue
	holders [3]Holder
	now     int64
	rules   Rules
	cursor  uint64
	msgs    map[uint64]*message
	rank    ranking
	ranked  bool // some messages have a priority

	frames [][]byte        // the journal
	saved  map[uint64]Item // what it must load to
	spent  map[uint64]bool // what it was told is in flight at most once
}

func modelKey(seq uint64) Key { return Key{seq % 5, seq%5 != 0} }

func TestAgainstModel(t *testing.T) {
	for seed := range uint64(modelSeeds()) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			start := []uint64{1, 1<<32 - 40}[seed%2] // the second crosses a leaf's range
			m := &model{
				T: t, rng: rand.New(rand.NewPCG(seed, 1)), q: New(start),
				now: 1, cursor: start, msgs: map[uint64]*message{},
				ranked: seed%3 > 0, rank: ranking{levelOf: map[uint64]level{}},
			}
			if seed%4 == 3 {
				m.rules.keyBytes = 2 * subqueueBytes
			}
			m.snapshot()
			m.setRules()
			for range 300 {
				m.step()
				m.check()
			}
		})
	}
}

func (m *model) step() {
	h := &m.holders[m.rng.IntN(len(m.holders))]
	switch n := m.rng.IntN(100); {
	case n < 14:
		m.add()
	case n < 38:
		m.take(h)
	case n < 52:
		m.finish(h)
	case n < 63:
		seq, delay := m.pick(h), m.rng.Int64N(2)*m.rng.Int64N(30)
		if m.held(h, seq, m.q.Requeue(h, seq, m.now, delay)) {
			m.fail(m.msgs[seq], delay, Requeued)
		}
	case n < 67:
		if seq := m.pick(h); m.held(h, seq, m.q.Touch(h, seq, m.now, 25, 40)) {
			m.msgs[seq].Until = min(m.now+25, m.msgs[seq].sent+40)
		}
	case n < 70:
		m.release(h, m.rng.IntN(2) == 0)
	case n < 80:
		m.expire()
	case n < 85:
		m.drop()
	case n < 88:
		m.setRules()
	case n < 95:
		m.frames = append(m.frames, m.q.AppendDelta(nil))
		m.checkJournal()
	case n < 97:
		m.snapshot()
	case n < 99:
		m.restart()
	default:
		m.reset()
	}
}

func (m *model) sorted() []*message {
	var all []*message
	for _, seq := range slices.Sorted(maps.Keys(m.msgs)) {
		all = append(all, m.msgs[seq])
	}
	return all
}

// wait puts a message that is not in flight into the state that it belongs in.
// The cause is 0 unless its last failure was its own.
func (m *model) wait(seq uint64, attempts uint16, due int64, cause Cause) {
	it := Item{Seq: seq, Attempts: attempts}
	if limit := m.rules.MaxAttempts; limit > 0 && int(attempts) >= limit && cause != 0 {
		it.State, it.Cause = Dying, cause
	} else if due != 0 {
		it.State, it.Until = Deferred, due
	}
	m.msgs[seq] = &message{Item: it, retry: attempts > 0}
}

func (m *model) add() { m.addTo(m.q, nil) }

// addTo adds some messages to q. Those that are deferred in old stay so.
func (m *model) addTo(q *Queue, old map[uint64]*message) {
	first := m.cursor + m.rng.Uint64N(2)*m.rng.Uint64N(30)
	m.cursor = first + 1 + m.rng.Uint64N(8)
	var due int64
	var attempts uint16
	switch m.rng.IntN(8) {
	case 0:
		q.Skip(m.cursor)
		return
	case 1, 2:
		due = m.now + m.rng.Int64N(40)
	case 3:
		attempts = uint16(m.rng.IntN(4))
	}
	tags, withKeys := Tags{Due: due, Attempts: attempts}, m.rng.IntN(4) > 0
	if m.ranked {
		tags.Priority = protocol.Priority(m.rng.IntN(3) - 1)
	}
	q.AddWith(first, m.cursor, tags)
	for seq := first; seq < m.cursor; seq++ {
		if m.rank.levelOf[seq] = levelOf(tags.Priority); withKeys {
			q.SetKey(seq, seq+1, modelKey(seq))
		}
		if msg := old[seq]; msg != nil && msg.State == Deferred {
			m.wait(seq, attempts, msg.Until, 0)
		} else {
			m.wait(seq, attempts, due, 0)
		}
	}
}

// offered returns the messages that the order lets go now.
func (m *model) offered() (fresh, retries []uint64) {
	subqueues := map[uint64][]*message{}
	for _, msg := range m.sorted() {
		subqueue := msg.Seq + 5
		if key := modelKey(msg.Seq); m.rules.Order == ByKey && key.Keyed {
			subqueue = key.Hash
		} else if m.rules.Order == Strict {
			subqueue = 0
		}
		if msg.State != Deferred || msg.Attempts > 0 {
			subqueues[subqueue] = append(subqueues[subqueue], msg)
		}
	}
	for _, subqueue := range subqueues {
		if slices.ContainsFunc(subqueue, func(msg *message) bool { return msg.State != Ready }) {
			continue
		}
		if i := slices.IndexFunc(subqueue, func(msg *message) bool { return msg.retry }); i >= 0 {
			retries = append(retries, subqueue[i].Seq)
		} else {
			fresh = append(fresh, subqueue[0].Seq)
		}
	}
	slices.Sort(fresh)
	return fresh, retries
}

func (m *model) take(h *Holder) {
	limit, timeout := m.rng.IntN(7), 10+m.rng.Int64N(30)
	fresh, retries := m.offered()
	want := min(limit, len(fresh)+len(retries))
	// Without all keys, or room for them, it may deliver less and out of turn, but never out of order.
	if m.rng.IntN(8) > 0 {
		giveKeys(m.q, modelKey)
	}
	free := m.q.Suspects() == 0 && !h.Isolated() && !m.q.WantsKeys()
	full := m.q.KeysFull()
	if !free || full {
		m.rank.forgetTurns()
	}
	runs := m.q.Take(h, limit, m.now, timeout, nil)
	var taken []*message
	for _, r := range runs {
		for seq := r.First; seq < r.First+uint64(r.Count); seq++ {
			if free && !full {
				m.checkTurn(seq, fresh, retries)
			}
			inSubqueue := func(other uint64) bool { return m.subqueueOf(other) == m.subqueueOf(seq) }
			if i := slices.Index(retries, seq); i >= 0 {
				retries = slices.Delete(retries, i, i+1)
			} else if i := slices.IndexFunc(fresh, inSubqueue); i >= 0 && fresh[i] == seq {
				fresh = slices.Delete(fresh, i, i+1)
			} else {
				m.Fatalf("took %d out of turn: offered %v and retries %v", seq, fresh, retries)
			}
			msg := m.msgs[seq]
			if r.Attempts != min(msg.Attempts+1, m.rules.lastAttempt()) {
				m.Fatalf("took %+v as attempt %d", msg, r.Attempts)
			}
			if m.rules.exhausted(msg.Attempts) && h.Held() != 1 {
				m.Fatalf("took %+v, which has no attempt left, in company", msg)
			}
			*msg = message{Item: Item{seq, InFlight, r.Attempts, 0, h, m.now + timeout}, sent: m.now, spent: m.rules.AtMostOnce}
			taken = append(taken, msg)
		}
	}
	for _, msg := range m.msgs {
		if msg.Holder == h && len(taken) > 0 {
			msg.alone = h.Held() == 1
		}
	}
	least := want
	if !free || full && m.rules.Order == ByKey {
		least = 0
	} else if full {
		least = min(want, 1)
	}
	m.waitingSubqueues(slices.Concat(fresh, retries))
	if len(taken) > want || len(taken) < least {
		m.Fatalf("took %v, want %d messages", runs, want)
	}
	if m.rng.IntN(8) == 0 {
		if m.rng.IntN(2) == 0 {
			m.frames = append(m.frames, m.q.AppendDelta(nil))
			m.checkJournal()
		}
		m.q.Return(new(Holder), runs) // not its own
		m.check()
		m.q.Return(h, runs)
		for _, msg := range taken {
			m.refund(msg)
		}
	}
}

// pick returns a sequence, usually one that h holds.
func (m *model) pick(h *Holder) uint64 {
	var seqs []uint64
	anyone := m.rng.IntN(6) == 0
	for _, msg := range m.sorted() {
		if anyone || msg.Holder == h {
			seqs = append(seqs, msg.Seq)
		}
	}
	if len(seqs) == 0 {
		return m.cursor
	}
	return seqs[m.rng.IntN(len(seqs))]
}

// held checks the queue's word on whether h holds seq.
func (m *model) held(h *Holder, seq uint64, said bool) bool {
	if msg := m.msgs[seq]; said != (msg != nil && msg.Holder == h) {
		m.Fatalf("held is %v for %d: %+v", said, seq, msg)
	}
	return said
}

func (m *model) finish(h *Holder) {
	var seqs []uint64
	for range m.rng.IntN(5) {
		seq := m.pick(h)
		seqs = append(seqs, seq, seq+1)
	}
	failed := m.q.Finish(h, seqs, nil)
	for i, seq := range seqs {
		if m.held(h, seq, !slices.Contains(failed, i)) {
			delete(m.msgs, seq)
		}
	}
}

func (m *model) fail(msg *message, delay int64, cause Cause) {
	if msg.spent {
		delete(m.msgs, msg.Seq)
		return
	}
	backoff := m.rules.Backoff
	for range msg.Attempts - 1 {
		backoff = min(2*backoff, m.rules.MaxBackoff)
	}
	var due int64
	if delay = max(delay, backoff); delay > 0 {
		due = m.now + delay
	}
	// Whether silence counts depends on the holder's past, which has its own
	// tests. Here it must only never count against a message in company.
	it, _ := m.q.Lookup(msg.Seq)
	if ignored := cause == TimedOut && msg.Holder.answered > msg.sent; cause != Requeued && (it.State != Dying || !msg.alone && !ignored) {
		cause = 0
	}
	m.wait(msg.Seq, msg.Attempts, due, cause)
}

func (m *model) refund(msg *message) {
	attempts := msg.Attempts - 1
	if msg.Holder.isolated {
		attempts = max(attempts, 1)
	}
	m.wait(msg.Seq, attempts, 0, 0)
	m.msgs[msg.Seq].retry = attempts > 0 || m.rules.Order != Unordered
}

func (m *model) release(h *Holder, refund bool) {
	n := m.q.Release(h, m.now, refund)
	for _, msg := range m.sorted() {
		if msg.Holder != h {
			continue
		}
		if n--; refund && !msg.spent {
			m.refund(msg)
		} else {
			m.fail(msg, 0, Disconnected)
		}
	}
	if n != 0 {
		m.Fatalf("Release is off by %d", n)
	}
}

func (m *model) expire() {
	m.now += m.rng.Int64N(20)
	n := m.q.Expire(m.now)
	for _, msg := range m.sorted() {
		if msg.State == InFlight && msg.Until <= m.now {
			m.fail(msg, 0, TimedOut)
			n--
		} else if msg.State == Deferred && msg.Until <= m.now {
			msg.State, msg.Until = Ready, 0
		}
	}
	if n != 0 {
		m.Fatalf("Expire is off by %d", n)
	}
}

func (m *model) drop() {
	m.rank.passedBy = nil // a key may lose its place with its last known message
	var got, want int
	var doomed func(*message) bool
	switch m.rng.IntN(3) {
	case 0:
		limit := m.rng.IntN(6) << m.rng.IntN(3)
		got = m.q.DropOldest(limit)
		doomed = func(msg *message) bool { return msg.State == Ready && want < limit }
	case 1:
		for _, it := range m.q.Dying(3) {
			got += m.q.Drop(it.Seq, it.Seq+1)
		}
		doomed = func(msg *message) bool { return msg.State == Dying && want < 3 }
	default:
		first := m.pick(nil)
		end := first + []uint64{1, 10, 1 << 60}[m.rng.IntN(3)]
		got = m.q.Drop(first, end)
		doomed = func(msg *message) bool { return first <= msg.Seq && msg.Seq < end }
	}
	for _, msg := range m.sorted() {
		if doomed(msg) {
			delete(m.msgs, msg.Seq)
			want++
		}
	}
	if got != want {
		m.Fatalf("dropped %d, want %d", got, want)
	}
}

func (m *model) setRules() {
	m.rules = Rules{
		Order: []Order{Unordered, Unordered, Strict, ByKey, ByKey}[m.rng.IntN(5)],
		Fair:  m.rng.IntN(2) == 0, keyBytes: m.rules.keyBytes,
		MaxAttempts: m.rng.IntN(4), Backoff: 3 * m.rng.Int64N(2), MaxBackoff: 10, AtMostOnce: m.rng.IntN(6) == 0,
	}
	m.q.SetRules(m.rules)
	m.rank.forgetTurns()
	for _, msg := range m.sorted() {
		if msg.State == Dying && !m.rules.exhausted(msg.Attempts) {
			m.wait(msg.Seq, msg.Attempts, 0, 0)
		}
	}
}

func (m *model) reset() {
	m.cursor -= m.rng.Uint64N(min(m.cursor, 60))
	next, old := New(m.cursor), m.msgs
	m.msgs = map[uint64]*message{}
	for range m.rng.IntN(6) {
		m.addTo(next, old)
	}
	m.q.Reset(next)
	m.rank.forgetTurns()
}

func (m *model) snapshot() {
	m.frames = collect(m.q.Snapshot())
	m.checkJournal()
}

// durable returns what a restart must find. Due times that have passed may
// or may not be in the journal, so they are left out.
func (m *model) durable(it Item) Item {
	if it.State != Deferred || it.Until <= m.now {
		it.Until = 0
	}
	return Item{Seq: it.Seq, Attempts: it.Attempts, Until: it.Until}
}

// checkJournal checks that the frames so far load to the present state. As it
// runs after each frame, it covers every prefix of the journal.
func (m *model) checkJournal() {
	loaded := load(m.T, m.frames)
	m.checkLevels(loaded)
	m.rank.saved = maps.Clone(m.rank.levelOf)
	got := map[uint64]Item{}
	for _, it := range everything(loaded) {
		got[it.Seq] = m.durable(it)
	}
	m.saved, m.spent = map[uint64]Item{}, map[uint64]bool{}
	for seq, msg := range m.msgs {
		if m.spent[seq] = msg.spent; !msg.spent {
			m.saved[seq] = m.durable(msg.Item)
		}
	}
	if !maps.Equal(got, m.saved) || loaded.Cursor() != m.cursor || loaded.Generation() != m.q.Generation() || m.q.Dirty() {
		m.Fatalf("loaded cursor %d and %v, want %d and %v", loaded.Cursor(), got, m.cursor, m.saved)
	}
}

// restart goes on from the journal, without the changes since its last frame.
func (m *model) restart() {
	old := m.q
	m.q, m.holders = load(m.T, m.frames), [3]Holder{}
	m.cursor, m.rank = m.q.Cursor(), ranking{levelOf: maps.Clone(m.rank.saved), saved: m.rank.saved}
	for seq, msg := range m.msgs {
		// Only an at-most-once Take whose Return was not saved may be missing.
		_, found := m.q.Lookup(seq)
		if !found && !m.spent[seq] && seq < m.cursor && old.Generation() == m.q.Generation() {
			m.Fatalf("lost %+v", msg)
		}
	}
	m.q.Expire(m.now)
	m.q.SetRules(m.rules)
	m.msgs = map[uint64]*message{}
	for seq, it := range m.saved {
		if it.Until <= m.now {
			it.Until = 0
		}
		m.wait(seq, it.Attempts, it.Until, 0)
	}
}

func (m *model) check() {
	m.checkLevels(m.q)
	m.checkIndex()
	m.waitingSubqueues(slices.Concat(m.offered()))
	var counts [4]int
	var want []Item
	wake := m.q.isolation.recheck
	held := map[*Holder]int{}
	floor, open := m.cursor, 0
	for _, msg := range m.sorted() {
		if got, _ := m.q.Lookup(msg.Seq); got != msg.Item {
			m.Fatalf("Lookup gives %+v, want %+v", got, msg.Item)
		}
		want = append(want, msg.Item)
		counts[msg.State]++
		held[msg.Holder]++
		if msg.Until != 0 && (wake == 0 || msg.Until < wake) {
			wake = msg.Until
		}
		if !msg.spent {
			floor, open = min(floor, msg.Seq), open+1
		}
	}
	if got := everything(m.q); !slices.Equal(got, want) {
		m.Fatalf("Items gives %v, want %v", got, want)
	}
	if got := m.q.Counts(); got != (Counts{counts[Ready], counts[InFlight], counts[Deferred], counts[Dying]}) {
		m.Fatalf("Counts gives %+v, want %v", got, counts)
	}
	if got, ok := m.q.NextWake(); got != wake || ok != (wake != 0) {
		m.Fatalf("NextWake gives %d, %v, want %d", got, ok, wake)
	}
	if got := m.q.CountUnfinished(0, m.cursor); m.q.Floor() != floor || got != open || m.q.Cursor() != m.cursor {
		m.Fatalf("%d unfinished from %d to %d, want %d from %d to %d", got, m.q.Floor(), m.q.Cursor(), open, floor, m.cursor)
	}
	if got := m.q.CountSpent(0, m.cursor); got != len(m.msgs)-open {
		m.Fatalf("%d are spent, want %d", got, len(m.msgs)-open)
	}
	for i := range m.holders {
		if h := &m.holders[i]; h.Held() != held[h] {
			m.Fatalf("holder %d has %d, want %d", i, h.Held(), held[h])
		}
	}
}
