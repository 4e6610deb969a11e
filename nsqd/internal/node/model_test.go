package node_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// TestModel drives one topic with random operations, kills, power cuts and
// failed calls, and holds it to the promises in docs/durability.md.
// MILLRACE_MODEL_RUNS sets the number of seeds.
func TestModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) { newModel(t, seed).run(200) })
}

func eachSeed(t *testing.T, run func(t *testing.T, seed uint64)) {
	runs, err := strconv.Atoi(cmp.Or(os.Getenv("MILLRACE_MODEL_RUNS"), "12"))
	must(t, err)
	for seed := range uint64(runs) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { run(t, seed) })
		})
	}
}

// A grade says what a fact would survive.
type grade int

const (
	unsure  grade = iota // it may or may not be so
	applied              // a clean stop
	written              // a kill
	synced               // a power cut
)

// A message is what the model knows of one body.
type message struct {
	body    string
	id      protocol.ID // 0 until it is known
	stored  grade
	refused bool // it must not appear
	lost    bool // it was perhaps stored once, so a dead letter may have outlived it
	due     time.Time
	// Whether the topic's pause is keeping it from the channels.
	maybeHeld, surelyHeld bool
	// redriven means that it may have copies under other ids.
	redriven bool
	key      string
	// Whether it has been cancelled. Then it must not appear, even as a copy.
	maybeCancelled, surelyCancelled bool
}

// A reader is what the model knows of one channel.
type reader struct {
	name     string
	client   *client
	holds    []protocol.ID
	paused   maybe
	excused  map[*message]bool      // it may be gone; all else that is stored is owed
	finished map[protocol.ID]*grade // it must not be delivered
	delays   map[protocol.ID]*delay
}

type delay struct {
	until time.Time
	grade grade
}

// A maybe is a flag whose last change may have failed.
type maybe struct{ on, doubtful bool }

func (f maybe) is(on bool) bool { return f.on == on && !f.doubtful }

const (
	retrying   = "retrying" // has max_attempts
	plain      = "plain"
	atMostOnce = "once"

	modelAttempts = 2
	modelDead     = "t." + retrying + ".dead"
)

type model struct {
	*machine
	rand     *rand.Rand
	promised grade // by an answer
	trace    []string
	settings string // the fields of the topic's policy

	messages []*message
	byBody   map[string]*message
	byID     map[protocol.ID]*message
	seqs     map[protocol.ID]uint64
	paused   maybe
	readers  []*reader
	dedups   [][]*message // by dedup id, the publishes of which one may be stored
	txs      []*transaction
	facts    []*grade

	cutAt    int          // the file operation at which the process ends, or 0
	glitches atomic.Int32 // calls that have been made to fail
	healed   int32        // of those, the ones whose effects are over
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		machine: newMachine(t), rand: rand.New(rand.NewPCG(seed, 0)), promised: written,
		byBody: map[string]*message{}, byID: map[protocol.ID]*message{}, seqs: map[protocol.ID]uint64{},
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("steps:\n" + strings.Join(m.trace, "\n"))
		}
	})
	mode := "write"
	if seed%2 == 1 {
		mode, m.promised = "fsync", synced
	}
	m.opts.SegmentBytes = pick[int64](m, 600, 3000, 20000)
	m.opts.MsgTimeout = 4 * time.Second
	m.settings = fmt.Sprintf(`"sync":%q,"retention":%q,"segment_age":"20s","dedup_window":"99h"`, mode, pick(m, "0s", "0s", "30s"))
	m.setPolicy("t", "", "{"+m.settings+"}")
	m.setPolicy("t", retrying, fmt.Sprintf(`{"max_attempts":%d}`, modelAttempts))
	m.setPolicy("t", plain, fmt.Sprintf(`{"order":%q}`, pick(m, "none", "none", "key")))
	m.setPolicy("t", atMostOnce, `{"delivery":"at_most_once"}`)
	for _, name := range []string{retrying, plain, atMostOnce} {
		m.readers = append(m.readers, &reader{
			name: name, excused: map[*message]bool{}, finished: map[protocol.ID]*grade{}, delays: map[protocol.ID]*delay{},
		})
	}
	must(t, m.start())
	first := m.newMessage()
	p := m.publish("t", nil, first.body)
	must(t, p.Err)
	m.acknowledge(first, p.ID)
	m.connect()
	return m
}

func pick[T any](m *model, from ...T) T { return from[m.rand.IntN(len(from))] }

func (m *model) note(format string, args ...any) {
	m.trace = append(m.trace, time.Now().UTC().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (m *model) run(steps int) {
	menu := slices.Concat(
		slices.Repeat([]func(){m.publishSome, m.deliver, m.answer, m.wait}, 10),
		slices.Repeat([]func(){m.publishOnce, m.transact, m.armCut}, 4),
		slices.Repeat([]func(){m.confirm, m.redrive, m.cancel}, 2),
		[]func(){m.restart, m.restartStale, m.armGlitch, m.pauseTopic, m.pauseChannel, m.emptyTopic, m.emptyChannel, m.seek, m.trim},
	)
	for range steps {
		pick(m, menu...)()
		synctest.Wait()
		if m.isCut() {
			m.crash()
		}
	}
	m.finish()
}

// fact returns a grade that time raises and crashes lower.
func (m *model) fact(g *grade) *grade {
	m.facts = append(m.facts, g)
	return g
}

// promote raises every fact that is sure to at least g.
func (m *model) promote(g grade) {
	for _, f := range m.facts {
		if *f != unsure {
			*f = max(*f, g)
		}
	}
}

func (m *model) isCut() bool  { return m.cutAt > 0 && m.fs.Ops() >= m.cutAt }
func (m *model) shaken() bool { return m.glitches.Load() != m.healed }

// ok reports whether an operation succeeded. Only a fault may keep it from that.
func (m *model) ok(err error) bool {
	if err != nil && !m.isCut() && !m.shaken() {
		m.t.Fatalf("failed without a fault: %v", err)
	}
	return err == nil
}

func (m *model) wait() {
	d, before := pick(m, time.Millisecond, 100*time.Millisecond, time.Second, 2*time.Second, 6*time.Second), m.glitches.Load()
	m.note("wait %s", d)
	sleep(d)
	if d > 5*time.Second && !m.isCut() {
		m.healed = before
	}
	switch {
	case m.isCut() || m.shaken():
	case d >= m.opts.SyncTimeout:
		m.promote(synced)
	case d >= 100*time.Millisecond:
		m.promote(written)
	}
}

func (m *model) armCut() {
	m.cutAt = m.fs.Ops() + 1 + m.rand.IntN(pick(m, 5, 40, 200))
	m.fs.CutAt(m.cutAt)
}

// armGlitch makes one call fail, soon.
func (m *model) armGlitch() {
	at := m.fs.Ops() + m.rand.IntN(30)
	m.fs.SetFault(func(op faultfs.Op) error {
		if op.N != at {
			return nil
		}
		m.glitches.Add(1)
		m.opts.Logger.Info("the test fails a call", "op", op)
		return syscall.EIO
	})
}

// crash ends the process, and starts another. What a failed fsync dropped is
// beyond the next process's repair, so after a glitch it is the power that goes.
func (m *model) crash() {
	for {
		survives := written
		if m.shaken() || m.rand.IntN(2) == 0 {
			survives = synced
			m.die(m.fs.Crash(m.rand.Uint64N(4) * m.rand.Uint64()))
			m.note("power cut")
		} else {
			m.die(m.fs.Kill())
			m.note("kill")
		}
		m.opts.Logger.Info("the test has ended the process", "survives", survives)
		for _, f := range m.facts {
			if *f < survives {
				*f = unsure
			}
		}
		m.cutAt, m.healed = 0, m.glitches.Load()
		if m.rand.IntN(4) == 0 {
			m.armCut()
		}
		if m.reopen() {
			return
		}
	}
}

func (m *model) restart() {
	m.note("restart")
	if m.ok(m.Close()) && !m.isCut() && !m.shaken() {
		m.promote(synced)
		if m.reopen() {
			return
		}
	}
	m.crash()
}

// restartStale starts the node with policies that were lifted while it was down,
// and tells it so after a while. Nothing that they would drop may be gone.
func (m *model) restartStale() {
	current := slices.Clone(m.policies)
	m.note("restart with stale policies")
	if !m.ok(m.Close()) || m.isCut() || m.shaken() {
		m.crash()
		return
	}
	m.promote(synced)
	m.Node = nil
	m.setPolicy("t", "", pick(m, `{"max_age":"1s"}`, `{"max_bytes":1000,"on_full":"drop_oldest"}`, `{"prepare_ttl":"1s","dedup_window":"1s"}`))
	m.setPolicy("t", plain, pick(m, `{"max_depth":1}`, `{"max_attempts":1}`, `{"forward_to":"u"}`, `{"bind":["j"]}`))
	m.cluster.unsettled = true
	started := m.ok(m.start())
	m.policies, m.cluster.unsettled = current, false
	if started {
		sleep(pick(m, 0, 2*time.Second, 20*time.Minute))
		m.SetPolicies(policy.NewSet(current, nil))
		m.Settle()
		synctest.Wait()
	}
	if !started || m.isCut() || m.shaken() || !m.audit() || !m.connect() {
		m.crash()
	}
}

// reopen starts the broker and audits it. It reports false if a fault prevents that.
func (m *model) reopen() bool {
	if !m.ok(m.start()) {
		return false
	}
	synctest.Wait()
	return m.audit() && m.connect() && !m.isCut()
}

func (m *model) connect() bool {
	for _, r := range m.readers {
		if _, err := m.channel("t", r.name); err != nil {
			m.t.Fatalf("channel %s: %v", r.name, err)
		}
		c, err := m.subscribe("t", r.name, broker.ConsumerOptions{})
		if r.client, r.holds = c, nil; !m.ok(err) {
			return false
		}
	}
	return true
}

// audit checks that all that is owed is still on the node.
func (m *model) audit() bool {
	type place struct{ channel, body string }
	present := map[place]bool{}
	err := m.Export(func(s broker.Shipment) error {
		if s.Topic == modelDead {
			s.Channel = retrying
		}
		for _, moved := range s.Messages {
			present[place{s.Channel, m.lookup(moved.Body, s.Channel == retrying || len(moved.To) > 0).body}] = true
		}
		return nil
	})
	if !m.ok(err) {
		return false
	}
	for _, r := range m.readers {
		for _, msg := range m.messages {
			if msg.stored != unsure && !r.excused[msg] && !msg.maybeCancelled && !present[place{r.name, msg.body}] && !present[place{"", msg.body}] {
				m.t.Fatalf("channel %s has lost %.6s", r.name, msg.body)
			}
		}
	}
	return true
}

// lookup returns the message with a body that has appeared.
func (m *model) lookup(body []byte, maybeCopy bool) *message {
	msg := m.byBody[string(body)]
	if msg == nil || msg.refused && (!msg.lost || !maybeCopy) {
		m.t.Fatalf("%.6s has appeared, but was refused or never published", body)
	} else if msg.surelyCancelled {
		m.t.Fatalf("%.6s has appeared, but was cancelled", body)
	}
	return msg
}

// finish ends the faults, and checks that consuming all leaves nothing behind.
func (m *model) finish() {
	m.note("finish")
	m.fs.SetFault(nil)
	m.cutAt = 0
	m.fs.CutAt(1 << 30)
	sleep(time.Minute)
	m.healed = m.glitches.Load()
	m.restart()
	m.setTopicPaused(false)
	for _, r := range m.readers {
		m.setChannelPaused(r, false)
		for busy := true; busy; {
			sleep(time.Minute)
			m.redrive()
			for busy = false; m.receive(r, 100) > 0; busy = true {
				for len(r.holds) > 0 {
					m.fin(r)
				}
			}
		}
	}
	m.audit()
	sleep(3 * time.Hour)
	for _, topic := range m.Stats(broker.StatsFilter{}) {
		if topic.Depth != 0 || topic.Segments != 0 {
			m.t.Errorf("the drained topic is %+v", topic)
		}
	}
	if log := m.log.String(); m.healed == 0 && (strings.Contains(log, "damage") || strings.Contains(log, "missing")) {
		m.t.Error("a crash was taken for damage")
	}
}
