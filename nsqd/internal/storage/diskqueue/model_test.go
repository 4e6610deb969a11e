package diskqueue

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// TestModel runs random work against a model of the promises, failing calls,
// killing the process and cutting the power at any file operation.
// MILLRACE_SEEDS sets how many histories are tried.
func TestModel(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.ParseUint(os.Getenv("MILLRACE_SEEDS"), 10, 64)
	if err != nil {
		seeds = 16
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 1))
			m := &model{rng: rng, messages: map[uint64]*fact{}, used: map[uint64]bool{}, maxBody: 300}
			if seed%4 == 0 {
				m.maxBody = 12 << 10 // enough for indexes
			}
			m.rig = newRig(t, int64(m.maxBody)*12)
			m.cacheBytes = []int64{1, 32 << 10, 0}[seed%3]
			for range 80 {
				m.step()
			}
		})
	}
}

// A fact is what the model knows of a message.
type fact struct {
	Message
	id       uint64
	group    uint64 // the first sequence of those that it is atomic with
	durable  bool
	optional bool // a failed Remove or Rewrite meant to drop it
}

type model struct {
	*rig
	rng      *rand.Rand
	maxBody  int
	messages map[uint64]*fact
	used     map[uint64]bool // every id ever handed out
	clock    int64
}

func (m *model) step() {
	switch n := m.rng.IntN(20); {
	case n < 3:
		m.stop(m.rng.IntN(3) > 0)
	case n < 4:
		base, end, next := m.IDBase(), m.End(), m.Next()
		m.restart()
		m.synced()
		// The gap that a crash has left grows if an Append reserves sequences and then fails.
		if m.IDBase() != base || m.Next() < next || m.Next() > next && end == next {
			m.t.Fatalf("a clean restart moved from %x+%d to %x+%d", base, next, m.IDBase(), m.Next())
		}
		m.check()
	case n < 7:
		at, cause := m.disk.Ops()+m.rng.IntN(6), []error{syscall.EIO, syscall.ENOSPC, syscall.EIO}[n-4]
		m.disk.SetFault(func(op faultfs.Op) error {
			if op.N == at {
				return cause
			}
			return nil
		})
		err := m.work()
		m.disk.SetFault(nil)
		if err != nil && !errors.Is(err, cause) {
			m.t.Fatalf("got %v, which does not name %v", err, cause)
		}
		m.must(m.Recover())
		m.check()
	default:
		m.must(m.work())
	}
}

// stop ends the process at a random file operation, perhaps again while it starts.
func (m *model) stop(powerCut bool) {
	base, next := m.IDBase(), m.Next()
	cut := m.disk.Ops() + m.rng.IntN(20)
	m.disk.CutAt(cut)
	for m.disk.Ops() <= cut {
		if m.rng.IntN(12) == 0 {
			_ = m.Close()
			break
		}
		_ = m.work()
		next = m.Next()
	}
	for {
		if powerCut {
			m.disk = m.disk.Crash(m.rng.Uint64N(1000))
		} else {
			m.disk = m.disk.Kill()
		}
		m.must(m.disk.Mkdir(testDir))
		if m.rng.IntN(4) > 0 {
			break
		}
		m.disk.CutAt(m.rng.IntN(30))
		_ = m.tryOpen()
	}
	m.open()
	if m.IDBase() == base && m.Next() < next {
		m.t.Fatalf("Next fell from %d to %d", next, m.Next())
	}
	if powerCut {
		m.forgetLost()
	}
	m.check()
}

// forgetLost lets the unsynced messages go that did, if their whole group did.
func (m *model) forgetLost() {
	held, kept := m.held(), map[uint64]bool{}
	isHeld := func(seq uint64) bool { return slices.ContainsFunc(held, func(r run) bool { return r.has(seq) }) }
	for seq, f := range m.messages {
		kept[f.group] = kept[f.group] || !f.optional && isHeld(seq)
	}
	maps.DeleteFunc(m.messages, func(seq uint64, f *fact) bool { return !f.durable && !kept[f.group] && !isHeld(seq) })
}

func (m *model) synced() {
	for _, f := range m.messages {
		f.durable = true
	}
}

func (m *model) work() error {
	sealed := slices.DeleteFunc(m.Segments(), func(s Segment) bool { return !s.Sealed })
	switch n := m.rng.IntN(20); {
	case n < 3:
		err := m.Sync()
		if err == nil {
			m.synced()
			if m.Durable() != m.End() {
				m.t.Fatalf("Durable is %d after Sync, want %d", m.Durable(), m.End())
			}
		}
		return err
	case n < 4:
		return m.Roll()
	case n < 7 && len(sealed) > 0:
		s := sealed[m.rng.IntN(len(sealed))]
		return m.dropped(s, func(uint64) bool { return false }, m.Remove(s.First))
	case n < 9 && len(sealed) > 0:
		s, mask := sealed[m.rng.IntN(len(sealed))], m.rng.Uint64()
		keep := func(seq uint64) bool { return mask>>(seq%64)&1 == 1 }
		return m.dropped(s, keep, m.Rewrite(s.First, keep))
	}
	return m.append()
}

func (m *model) dropped(s Segment, keep func(uint64) bool, err error) error {
	for seq, f := range m.messages {
		switch {
		case seq < s.First || seq >= s.End:
		case keep(seq):
			f.durable = f.durable || err == nil
		case err == nil:
			delete(m.messages, seq)
		default:
			f.optional = true
		}
	}
	return err
}

func (m *model) append() error {
	entries := make([]Entry, 1+m.rng.IntN(3))
	var facts []*fact
	group := m.Next()
	for i := range entries {
		m.clock += m.rng.Int64N(3)
		e := &entries[i]
		*e = Entry{Time: m.clock, Count: 1 + m.rng.IntN(3), Joined: m.rng.IntN(2) == 0}
		if m.rng.IntN(5) == 0 {
			e.Tags = fmt.Append(nil, "tag", m.rng.Int())
		}
		for range e.Count {
			msg := Message{m.Next() + uint64(len(facts)), e.Time, e.Tags, body(m.rng.Uint64(), m.rng.IntN(m.maxBody))}
			facts = append(facts, &fact{Message: msg, group: group})
			e.Bodies = append(e.Bodies, frame(msg.Body)...)
		}
		if e.Count == 1 && m.rng.IntN(2) == 0 {
			e.Body, e.Bodies = e.Bodies[sizeLen:], nil
		}
		if !e.Joined {
			group = m.Next() + uint64(len(facts))
		}
	}
	first, err := m.Append(entries)
	if err != nil {
		return err
	}
	for i, f := range facts {
		if id := m.ID(f.Seq); m.used[id] || f.Seq != first+uint64(i) {
			m.t.Fatalf("sequence %d is reused or out of place", f.Seq)
		}
		f.id = m.ID(f.Seq)
		m.used[f.id], m.messages[f.Seq] = true, f
	}
	return nil
}

// check compares all that the log says with the model.
func (m *model) check() {
	var seqs []uint64
	for _, r := range m.held() {
		for seq := r.first; seq < r.end; seq++ {
			seqs = append(seqs, seq)
		}
	}
	for seq, f := range m.messages {
		if _, held := slices.BinarySearch(seqs, seq); held && (m.ID(seq) != f.id || m.Seq(f.id) != seq) {
			m.t.Fatalf("message %d had the id %x, and now has %x", seq, f.id, m.ID(seq))
		} else if !held && !f.optional {
			m.t.Fatalf("message %d is lost (durable: %v)", seq, f.durable)
		}
	}
	reader := m.NewReader()
	defer reader.Release()
	for i := range len(seqs) * 5 / 4 {
		seq := seqs[m.rng.IntN(len(seqs))]
		if i < len(seqs) {
			seq = seqs[i]
		}
		if m.rng.IntN(8) == 0 {
			reader.Release()
		}
		got, err := reader.Get(seq)
		m.must(err)
		if f := m.messages[seq]; f == nil || got.Time != f.Time || !bytes.Equal(got.Tags, f.Tags) || !bytes.Equal(got.Body, f.Body) {
			m.t.Fatalf("message %d is not what was stored (expected at all: %v)", seq, f != nil)
		}
	}
	m.checkWalk(seqs)

	at, want := m.rng.Int64N(m.clock+2), m.Next()
	if i := slices.IndexFunc(seqs, func(seq uint64) bool { return m.messages[seq].Time >= at }); i >= 0 {
		want = seqs[i]
	}
	if got, err := m.SeqAt(at); got != want || err != nil {
		m.t.Fatalf("SeqAt(%d) = %d, %v; want %d", at, got, err, want)
	}
	if m.output.Len() > 0 && (m.Damaged() > 0 || !bytes.Contains(m.output.Bytes(), []byte("index is damaged"))) {
		m.t.Fatalf("a crash was taken for damage:\n%s", &m.output)
	}
}

func (m *model) checkWalk(want []uint64) {
	var got []uint64
	var plainEnd uint64
	m.must(m.Walk(0, math.MaxUint64, func(s Span) error {
		if s.Tags == nil {
			if s.First == plainEnd {
				return fmt.Errorf("the span at %d was not merged", s.First)
			}
			plainEnd = s.End
		}
		for seq := s.First; seq < s.End; seq++ {
			if got = append(got, seq); !bytes.Equal(s.Tags, m.messages[seq].Tags) {
				return fmt.Errorf("message %d has the tags %q", seq, s.Tags)
			}
		}
		return nil
	}))
	if !slices.Equal(got, want) {
		m.t.Fatalf("walked %v, want %v", got, want)
	}
}
