package simulation

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

func isWALSegment(name string) bool {
	return strings.Contains(name, "/"+volume.WALName+"/") && strings.HasSuffix(name, ".seg")
}

func isTopicSegment(name string) bool { return strings.HasSuffix(name, ".seg") && !isWALSegment(name) }

// A mishap befalls a crowd's disk, and then the power goes.
type mishap struct {
	name string
	// err, if set, fails the next sync of a file that matches.
	err     error
	matches func(name string) bool
	fills   bool // the disk has no byte left
	kills   bool // the process is killed first
	// syncEvery is the crowd's.
	syncEvery int
}

// An outcome is what a crowd's run has done, and found.
type outcome struct {
	ops, walSyncs, walDrops, replays, struck int
	broken                                   []string
}

func TestManyTopicsLoseNothingThatGotOK(t *testing.T) {
	t.Parallel()
	rehearsal := runCrowd(t, mishap{}, math.MaxInt/2)
	if t.Logf("%+v", rehearsal); rehearsal.walSyncs < rounds || rehearsal.walDrops == 0 || rehearsal.broken != nil {
		t.Fatal("with no fault, the write-ahead log must be synced and dropped, and nothing broken")
	}
	for i, m := range []mishap{
		{name: "power cut"},
		{name: "kill", kills: true},
		{name: "full disk", fills: true},
		{name: "the write-ahead log's sync fails", err: syscall.EIO, matches: isWALSegment},
		{name: "the write-ahead log's sync drops pages", err: faultfs.ErrDropped, matches: isWALSegment},
		{name: "a topic's sync fails", err: syscall.EIO, matches: isTopicSegment},
		{name: "a topic's sync drops pages", err: faultfs.ErrDropped, matches: isTopicSegment},
	} {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			stride := rehearsal.ops / (2 * sampled)
			if exhaustive {
				stride = 1
			}
			var replays, struck int
			for at := i % stride; at < rehearsal.ops; at += stride {
				o := runCrowd(t, m, at)
				if replays, struck = replays+o.replays, struck+o.struck; o.broken != nil {
					t.Errorf("at operation %d: %s", at, strings.Join(o.broken, "\n"))
				}
			}
			if m.name == "power cut" && replays == 0 || struck == 0 {
				t.Errorf("the fault struck %d times, and starts put back %d records", struck, replays)
			}
		})
	}
}

// TestAnswerBeforeSyncIsCaught shows that the test above can fail.
func TestAnswerBeforeSyncIsCaught(t *testing.T) {
	t.Parallel()
	for at := 100; at < 1000; at += 100 {
		if o := runCrowd(t, mishap{syncEvery: 2500}, at); strings.Contains(fmt.Sprint(o.broken), "is lost") {
			return
		}
	}
	t.Error("a node that answers before its fsync has lost nothing")
}

// runCrowd plays a crowd with a mishap at one file operation, cuts the power,
// cuts it again while the node starts, and audits what is left.
func runCrowd(t *testing.T, m mishap, at int) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(uint64(at), 0))
		c, fs := &crowd{t: t, syncEvery: m.syncEvery}, faultfs.New()
		defer c.end()
		c.must(fs.Mkdir(dataDir))
		c.must(fs.SyncDir("/"))
		over := m.arm(fs, at, rng.IntN(1<<rng.IntN(12)), &o)
		if c.start(fs) == nil {
			c.play(rng.Uint64N(16), over)
		}
		o.ops = fs.Ops()

		var replays atomic.Int64
		restart := func(kill bool, cutAt int) error {
			if kill {
				fs = fs.Kill()
			} else {
				fs = fs.Crash(rng.Uint64N(3) * rng.Uint64N(1000))
			}
			c.end()
			fs.SetCapacity(math.MaxInt64)
			fs.CutAt(cutAt)
			fs.SetFault(func(op faultfs.Op) error {
				if op.Kind == faultfs.Write && isTopicSegment(op.Name) {
					replays.Add(1)
				}
				return nil
			})
			defer fs.SetFault(nil)
			return c.start(fs)
		}
		_ = restart(m.kills, rng.IntN(600))
		time.Sleep(time.Second)
		c.must(restart(false, math.MaxInt))
		o.replays, o.broken = int(replays.Load()), c.audit()
		if m.err == nil && !m.fills && strings.Contains(c.log.String(), "damaged") {
			o.broken = append(o.broken, "a crash was taken for damage")
		}
		if o.broken != nil {
			o.broken = append(o.broken, c.log.String())
		}
	})
	return o
}

// arm has the mishap strike at an operation, and if it is more than a stop, the
// power go some operations later. It counts in o, and over reports the end.
func (m mishap) arm(fs *faultfs.FS, at, later int, o *outcome) (over func() bool) {
	var mu sync.Mutex
	cutAt := math.MaxInt
	fs.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync {
			runtime.Gosched() // others go on meanwhile
		}
		mu.Lock()
		defer mu.Unlock()
		if isWALSegment(op.Name) && op.Kind == faultfs.Sync {
			o.walSyncs++
		} else if isWALSegment(op.Name) && op.Kind == faultfs.Remove {
			o.walDrops++
		}
		if op.N < at || o.struck > 0 || m.err != nil && (op.Kind != faultfs.Sync || !m.matches(op.Name)) {
			return nil
		}
		if o.struck, cutAt = 1, op.N; m.err != nil || m.fills {
			cutAt += 1 + later
		}
		if fs.CutAt(cutAt); m.fills {
			fs.SetCapacity(fs.Used())
		}
		return m.err
	})
	return func() bool {
		mu.Lock()
		defer mu.Unlock()
		return fs.Ops() > cutAt
	}
}
