package store_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

const (
	historyLength = 150
	window        = 40 // of dedup ids and tokens; each op takes one unit of time
	keys          = 6  // so few that dedup ids and tokens are used again
)

// TestApplyingAgainEndsEqual feeds two stores the same ops. One is killed, or
// loses power, at random file operations, and goes on from its last checkpoint.
func TestApplyingAgainEndsEqual(t *testing.T) {
	runs := 40
	if n, err := strconv.Atoi(os.Getenv("MILLRACE_MODEL_RUNS")); err == nil {
		runs = n
	}
	for seed := range uint64(runs) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			steady, shaken := newReplica(t), newReplica(t)
			history := makeHistory(t, rng, steady)
			for from := 0; from < len(history); {
				shaken.disk.CutAt(shaken.disk.Ops() + rng.IntN(1<<(5+rng.IntN(6))))
				var err error
				if from, err = shaken.follow(rng, history, from); err != nil && !errors.Is(err, faultfs.ErrPowerCut) {
					t.Fatal(err)
				}
				shaken.stop(rng)
			}
			must(t, shaken.open())
			if log := shaken.log.String(); strings.Contains(log, "level=ERROR") {
				t.Errorf("a crash was taken for damage:\n%s", log)
			}
			// An op that is applied again may bring back an expired id, until the next Expire.
			for _, r := range []*replica{shaken, steady} {
				for _, topic := range r.Topics() {
					const cutoff = historyLength - window
					must(t, topic.Apply(op.Expire{IDs: cutoff, Staged: cutoff, Ended: cutoff}))
				}
			}
			got, want := shaken.describe(t), steady.describe(t)
			for _, line := range got {
				if !slices.Contains(want, line) {
					t.Errorf("only after crashes: %s", line)
				}
			}
			for _, line := range want {
				if !slices.Contains(got, line) {
					t.Errorf("only without crashes: %s", line)
				}
			}
		})
	}
}

// TestCheckpointSyncsWhatAKillLeft kills a store at each file operation of an
// op that removes something. Applied again, the op may find nothing to do.
func TestCheckpointSyncsWhatAKillLeft(t *testing.T) {
	first := new(seqset.Set)
	first.Add(1, 2)
	for _, o := range []op.Op{op.DeleteTopic{}, op.DeleteChannel{Channel: "c"}, op.Free{Seqs: first}} {
		for cut, done := 0, false; !done; cut++ {
			var ends [2][]string
			for i := range ends {
				r := newReplica(t)
				must(t, r.Apply("t", op.CreateTopic{Log: 7}))
				a := author{rng: rand.New(rand.NewPCG(1, 0)), next: 1, idBase: 7}
				must(t, r.Apply("t", a.append(r.Topic("t"), meta.Meta{}, meta.Meta{})))
				must(t, r.Apply("t", op.Snapshot{Channel: "c", Frames: slices.Values([][]byte{a.text()})}))
				must(t, r.Checkpoint())
				if i == 1 {
					r.disk.CutAt(r.disk.Ops() + cut)
					done = r.Apply("t", o) == nil
					r.disk = r.disk.Kill()
					must(t, r.open())
				}
				must(t, errors.Join(r.Apply("t", o), r.Checkpoint()))
				r.disk = r.disk.Crash(0)
				must(t, r.open())
				ends[i] = r.describe(t)
			}
			if !slices.Equal(ends[0], ends[1]) {
				t.Fatalf("%T, killed at operation %d:\ngot  %q\nwant %q", o, cut, ends[1], ends[0])
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A replica is a store on a disk of its own.
type replica struct {
	*store.Store
	disk *faultfs.FS
	log  bytes.Buffer
}

func newReplica(t *testing.T) *replica {
	r := &replica{disk: faultfs.New()}
	must(t, r.open())
	return r
}

func (r *replica) open() (err error) {
	logger := slog.New(slog.NewTextHandler(&r.log, nil))
	r.Store, err = store.Open(store.Config{
		FS: r.disk, Dir: "/topics", SegmentBytes: 3000, Logger: logger, Budget: &ledger.Budget{Max: 1000},
		Cache: diskqueue.NewCache(diskqueue.CacheOptions{Logger: logger}),
		Jobs:  job.NewScheduler(job.NewClock(time.Now), func(error) {}),
	})
	return err
}

func (r *replica) stop(rng *rand.Rand) {
	if r.Store = nil; rng.IntN(2) == 0 {
		r.disk = r.disk.Kill()
	} else {
		r.disk = r.disk.Crash(rng.Uint64N(8) * rng.Uint64N(1000))
	}
}

// follow applies history from an index on, and returns that of its last checkpoint.
func (r *replica) follow(rng *rand.Rand, history []change, from int) (checkpoint int, err error) {
	if r.Store == nil {
		if err := r.open(); err != nil {
			return from, err
		}
	}
	for i := from; i < len(history); i++ {
		c := history[i]
		if err := r.Apply(c.topic, c.op); err != nil && !errors.Is(err, store.ErrSuperseded) {
			return from, fmt.Errorf("op %d, %T: %w", i, c.op, err)
		}
		if topic := r.Topic(c.topic); topic != nil && rng.IntN(20) == 0 {
			if err := topic.Checkpoint(); err != nil { // as its lane does in the background
				return from, err
			}
		}
		if i == len(history)-1 || rng.IntN(25) == 0 {
			if err := r.Checkpoint(); err != nil {
				return from, err
			}
			from = i + 1
		}
	}
	return from, nil
}

// describe returns a line for each thing that the store holds.
func (r *replica) describe(t *testing.T) (lines []string) {
	for _, topic := range r.Topics() {
		say := func(format string, args ...any) {
			lines = append(lines, topic.Name()+": "+fmt.Sprintf(format, args...))
		}
		log := topic.Log()
		flags, lost := topic.Flags()
		// The end is left out: a start forgets how far it was past the last message and the mark.
		say("log %x, mark %d, flags %+v, lost %v", log.IDBase(), topic.Mark(), flags, lost)
		reader := log.NewReader()
		for first, end := range log.Ranges(0, math.MaxUint64) {
			for seq := first; seq < end; seq++ {
				m, err := reader.Get(seq)
				must(t, err)
				say("message %d: confirmed %v", seq, seq < topic.End())
				say("message %d: id %x, time %d, tags %q, %d bytes %.12q", seq, log.ID(seq), m.Time, m.Tags, len(m.Body), m.Body)
				erasing := topic.Erasing()
				say("message %d: cancelled %v, erasing %v", seq, topic.Cancelled(seq), erasing != nil && erasing.Has(seq))
				for range topic.NotVoid(seq, seq+1) {
					say("message %d is not void", seq)
				}
			}
		}
		reader.Release()
		for _, channel := range topic.Channels() {
			var frames []string
			_, err := topic.ReadJournal(channel, func(frame []byte) error {
				frames = append(frames, fmt.Sprintf("%.12s", frame))
				return nil
			})
			must(t, err)
			say("channel %s: %q", channel, frames)
		}
		for i := range keys {
			key := fmt.Sprint("key", i)
			at, seen := topic.Ledger().Seen(key, historyLength)
			tx, err := topic.Ledger().Transaction(key, historyLength)
			say("dedup id %s: %v at %v", key, seen, at)
			say("token %s: done %v at %v, %d staged %.16q, %v", key, tx.Done, tx.Stored, tx.Count, tx.Bodies, err)
		}
	}
	return lines
}

// A change is an op with its topic.
type change struct {
	topic string
	op    op.Op
}

// An author makes the ops of one topic, as its owner could.
type author struct {
	rng          *rand.Rand
	now          int64
	next, idBase uint64
}

// makeHistory draws ops, and applies them to r.
func makeHistory(t *testing.T, rng *rand.Rand, r *replica) (history []change) {
	authors := map[string]*author{"a": {rng: rng}, "b": {rng: rng}}
	for len(history) < historyLength {
		name := []string{"a", "a", "b"}[rng.IntN(3)]
		a := authors[name]
		a.now = int64(len(history) + 1)
		if o := a.draw(r.Topic(name)); o != nil {
			must(t, r.Apply(name, o))
			history = append(history, change{name, o})
		}
	}
	return history
}

// draw returns an op that fits the topic, or nil.
func (a *author) draw(t *store.Topic) op.Op {
	rng := a.rng
	if t == nil {
		a.next, a.idBase = 1, rng.Uint64()>>1
		return op.CreateTopic{Log: a.idBase}
	}
	channel, key := fmt.Sprint("c", rng.IntN(2)), fmt.Sprint("key", rng.IntN(keys))
	unreleased := t.Mark() + rng.Uint64N(t.End()-t.Mark()+1)
	switch n := rng.IntN(100); {
	case n < 1:
		return op.DeleteTopic{}
	case n < 3: // another owner takes over
		a.next, a.idBase = a.next+rng.Uint64N(3)<<(rng.IntN(2)*32), rng.Uint64()>>1
	case n < 5:
		return a.append(t)
	case n < 11:
		seqs := new(seqset.Set)
		for first, end := range t.Log().Ranges(rng.Uint64N(t.End()), t.End()) {
			seqs.Add(first, min(first+2, end))
		}
		return op.Cancel{Log: t.Log().IDBase(), Seqs: seqs, Erase: rng.IntN(3) == 0}
	case n < 17:
		return op.Unseal{}
	case n < 30:
		return a.append(t, make([]meta.Meta, 1+rng.IntN(3))...)
	case n < 38:
		if _, seen := t.Ledger().Seen(key, a.now); !seen {
			return a.append(t, meta.Meta{}, meta.Meta{Dedup: key})
		}
	case n < 54:
		return a.transact(t, key)
	case n < 57:
		return op.Release{Mark: unreleased}
	case n < 61 && unreleased > t.Mark():
		return op.Void{First: t.Mark(), End: unreleased}
	case n < 64:
		return op.SetFlags{Flags: op.Flags{Paused: rng.IntN(2) == 0, ProvisionalUntil: a.now}}
	case n < 69:
		return op.Snapshot{Channel: channel, Frames: slices.Values([][]byte{a.text(), a.text()})}
	case n < 81:
		if offset, ok := t.JournalEnd(channel); ok {
			return op.Progress{Channel: channel, Offset: offset, Frame: a.text()}
		}
	case n < 84:
		return op.DeleteChannel{Channel: channel}
	case n < 86:
		return op.Seal{}
	case n < 93:
		seqs := new(seqset.Set)
		for first, end := range t.Log().Ranges(0, []uint64{t.Mark(), t.End()}[rng.IntN(2)]) {
			if rng.IntN(2) == 0 {
				first += rng.Uint64N(end - first)
			}
			seqs.Add(first, end-rng.Uint64N(end-first))
		}
		return op.Free{Seqs: seqs}
	case n < 98:
		return op.Expire{IDs: a.now - window, Staged: a.now - window, Ended: a.now - window}
	default:
		return []op.Op{op.Compact{}, op.Compact{All: true}, op.Purge{}}[rng.IntN(3)]
	}
	return nil
}

// text has few sizes, so that an op's offset can fit a journal that it is not meant for.
func (a *author) text() []byte {
	return fmt.Appendf(nil, "%-*d", []int{12, 12, 300}[a.rng.IntN(3)], a.rng.Uint32())
}

func (a *author) entry(m meta.Meta) diskqueue.Entry {
	e := diskqueue.Entry{Time: a.now, Tags: m.Append(nil), Count: 1 + a.rng.IntN(3)}
	for range e.Count {
		body := a.text()
		e.Bodies = append(binary.BigEndian.AppendUint32(e.Bodies, uint32(len(body))), body...)
	}
	return e
}

func (a *author) append(t *store.Topic, tags ...meta.Meta) op.Op {
	o := &op.Append{Log: t.Log().IDBase(), Seal: a.rng.IntN(10) == 0, Release: a.rng.IntN(2) == 0}
	o.First, o.IDBase = a.next, a.idBase
	atomic := a.rng.IntN(2) == 0
	for i, m := range tags {
		e := a.entry(m)
		e.Joined = atomic && i < len(tags)-1
		o.Entries = append(o.Entries, e)
	}
	a.next = o.End()
	return o
}

func (a *author) transact(t *store.Topic, token string) op.Op {
	if !t.Ledger().Known(token, a.now) && a.rng.IntN(5) > 0 {
		return op.Prepare{Token: token, Entry: a.entry(meta.Meta{Prepare: token})}
	}
	if tx, err := t.Ledger().Transaction(token, a.now); err == nil && !tx.Done && a.rng.IntN(3) > 0 {
		return a.append(t, meta.Meta{Commit: token})
	}
	if needed, err := t.Ledger().CheckAbort(token, a.now); needed && err == nil {
		return op.Abort{Token: token, Time: a.now}
	}
	return nil
}
