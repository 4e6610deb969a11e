package node_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
)

func (s *script) cancel(args []string, erase bool) string {
	o := broker.Cancellation{Key: args[1], Erase: erase}
	if body, byID := strings.CutPrefix(args[1], "@"); byID {
		o.Key, o.ID = "", s.ids[body]
	}
	count, _, err := s.Cancel(args[0], o)
	if count.DeadLetters > 0 {
		return result(err, count.Messages, count.DeadLetters)
	}
	return result(err, count.Messages)
}

// states shows where the messages with a key stand, channel by channel.
func (s *script) states(t *node.Topic, args []string) string {
	found, _, _, err := t.Find(broker.Search{Key: args[0]}, policy.Position{Kind: policy.Oldest}, 100, func(int) bool { return true })
	var states []string
	for _, m := range found {
		for _, c := range m.Channels {
			states = append(states, label(&m.Message)+":"+string(c.State))
		}
	}
	return result(err, list(states))
}

// traces returns the files that have some bytes.
func (n *machine) traces(text string) []string { return n.fs.Holding([]byte(text)) }

func TestCancelWaitsForAMoveUnderWay(t *testing.T) {
	for name, tc := range map[string]struct{ setUp, move, glob, count, after string }{
		"dead letter": {
			`policy t/x {"max_attempts":1}; create t/y t.x.dead/held; sub k t/x 1; pub t?key=k a; recv k => a`,
			"req k a 0", "*topic-t.x.dead*", "1 1", "redrive t/x 0 => 0; drain t/y",
		},
		"redrive": {
			`policy t/x {"max_attempts":1}; sub k t/x 1; pub t?key=k a; recv k => a; req k a 0; close k`,
			"redrive t/x 0 => 1", "*topic-t.d*.seg", "1", "drain t/x; redrive t/x 0 => 0",
		},
		"forward": {
			`create t/x u/x; pub t?key=k a`,
			`policy t/x {"forward_to":"u"}`, "*topic-u*", "0", "drain u/x => a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(t *testing.T, s *script) {
				s.run(tc.setUp)
				count := make(chan string, 1)
				s.during(faultfs.Write, tc.glob, func() {
					go func() { count <- s.cancel([]string{"t", "k"}, false) }()
					time.Sleep(time.Millisecond)
				})
				s.run(tc.move)
				if got := <-count; got != tc.count {
					t.Errorf("the cancel took %s, want %s", got, tc.count)
				}
				s.run(tc.after)
			})
		})
	}
}

func TestEraseSurvivesAnyPowerCut(t *testing.T) {
	t.Parallel()
	for cut, whole := 1, false; !whole && !t.Failed(); cut++ {
		synctest.Test(t, func(t *testing.T) {
			s := newScript(t)
			s.run("option SegmentBytes=200; create t/x; pub t a; pub t?key=k secret; pub t b c; pub t d; pub t?key=k secret; pub t e")
			at := s.fs.Ops() + cut
			s.fs.CutAt(at)
			whole = s.cancel([]string{"t", "k"}, true) == "2" && s.fs.Ops() < at
			s.die(s.fs.Crash(uint64(cut % 3)))
			s.run("sleep 1s")
			switch got := s.drain([]string{"t/x"}); {
			case got == "a b c d e":
				s.run("traces secret => 0")
			case got != "a secret b c d secret e" || whole:
				t.Errorf("after a cut at operation %d, the channel has %s", cut, got)
			}
			s.run("log-count damage => 0; log-count missing => 0")
		})
	}
}

func TestEraseClearsTheWriteAheadLog(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("create t/x u/x; pub t a; pub u b; pub t?key=k secret; pub u c")
		if files := s.traces("secret"); len(files) != 2 {
			t.Fatalf("the body is in %v, want its segment and the write-ahead log", files)
		}
		s.run("erase t k => 1; traces secret => 0; powercut; traces secret => 0; drain t/x => a; drain u/x => b c")
	})
}

func TestCancelsAreForgottenWithTheirSegments(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("create t/x")
		for range 3000 {
			s.pub("t?key=k", "a")
			s.pub("t", "b")
		}
		size := func() (n int) {
			s.fs.Edit(s.files("*cancels.journal")[0], func(data []byte) []byte { n = len(data); return data })
			return n
		}
		s.run("cancel t k => 3000")
		before := size()
		s.run("empty t/x; sleep 10s; stat t Segments=0")
		if after := size(); before < 3000 || after > 100 {
			t.Errorf("the journal had %d bytes, and has %d", before, after)
		}
	})
}

// Two segments of 8 MiB take a second each of the pace.
func TestRewritingIsPaced(t *testing.T) {
	withNode(t, func(_ *testing.T, s *script) {
		s.run(`create t/x u/x; pub t one; pub u two; fill t 8 1000000; fill u 8 1000000; ack-id t/x one => 1; ack-id u/x two => 1; sleep 181500ms`)
		if n := len(s.traces("one")) + len(s.traces("two")); n != 1 {
			t.Errorf("%d segments are yet to be rewritten, want 1", n)
		}
		s.run("sleep 1s; traces one => 0; traces two => 0")
	})
}
