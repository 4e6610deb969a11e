package simulation

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// audited lists the channels that an audit drains. Dead letters count as mail's.
var audited = []route{
	mail, deadLetters, billing, payments, reader, europe, pager, archive, scratch, late, oldOpen, oldPaused,
}

// An audit starts a broker on what a run left, and holds it to the history.
type audit struct {
	*world
	// excused reports whether damage accounts for the loss of a batch.
	excused func(*batch) bool
	// mayRepeat excuses a second copy of a publish that was safe to repeat.
	mayRepeat bool
	lost      int
}

func newAudit(t *testing.T, h *history, fs *faultfs.FS) *audit {
	w := &world{history: h, t: t, fault: fault{at: math.MaxInt}, fs: fs}
	t.Cleanup(func() { w.halt(killed, 0) })
	return &audit{world: w, excused: func(*batch) bool { return false }}
}

func (a *audit) run() {
	a.t.Helper()
	a.start()
	a.checkFacts()
	a.unpause()
	a.drain()
	a.checkNothingLost()
	a.checkBatchesWhole()

	// The clients come back, repeat what is safe to repeat, and go on.
	for _, b := range a.batches {
		a.resend(b)
	}
	a.publish(2, 40, nil, "orders", mail, billing)
	for _, r := range []route{payments, reader, scratch} {
		a.publish(2, 40, nil, r.topic, r)
	}
	for _, d := range []time.Duration{time.Second, 15 * time.Minute, time.Hour} {
		a.wait(d)
		a.drain()
		a.checkNothingLost()
	}
	a.checkIdle()
	a.stop()
}

func (a *audit) checkFacts() {
	a.t.Helper()
	found := map[string]bool{}
	for _, t := range a.broker.Stats(broker.StatsFilter{}) {
		found[exists(t.Name)], found[paused(t.Name)] = true, t.Paused
		for _, c := range t.Channels {
			r := route{t.Name, c.Name}
			found[exists(r)], found[paused(r)] = true, c.Paused
		}
	}
	for statement, want := range a.facts {
		if found[statement] != want {
			a.failf("%q was %t, and now is not", statement, want)
		}
	}
}

func (a *audit) unpause() {
	for _, t := range a.broker.Stats(broker.StatsFilter{}) {
		if t.Paused {
			a.pauseTopic(t.Name, false)
		}
		for _, c := range t.Channels {
			if c.Paused {
				a.pauseChannel(route{t.Name, c.Name}, false)
			}
		}
	}
}

// drain finishes all that is ready, once the broker has moved what it must.
func (a *audit) drain() {
	a.t.Helper()
	a.wait(saveTimeout)
	for _, r := range audited {
		for more := true; more; { // a last attempt comes alone
			more = false
			a.consume(r, all, func(k *node.Consumer, d delivery) {
				more, d.received = true, append(d.received, d.id)
				if len(d.received) > 1 && !d.moved && !a.mayRepeat {
					a.failf("%s has %s twice, as %v", r, d.name, d.received)
				}
				k.Finish(d.received[len(d.received)-1:], nil)
			})
		}
	}
}

// checkNothingLost expects every stored message that is due to have come.
func (a *audit) checkNothingLost() {
	a.t.Helper()
	now := time.Now()
	a.claims(func(m *message, r route, c *claim) {
		switch {
		case !m.batch.stored.made() || c.waived || len(c.received) > 0:
		case now.Before(m.batch.due) || now.Before(c.due):
		case a.excused(m.batch):
			a.lost++
		default:
			a.failf("%s has lost %s", r, m.name)
		}
	})
}

// checkBatchesWhole expects all or none of a batch that was never answered,
// or not yet synced.
func (a *audit) checkBatchesWhole() {
	a.t.Helper()
	for _, b := range a.batches {
		for r := range b.messages[0].claims {
			came := func(m *message) bool { return len(m.claims[r].received) > 0 }
			missing := func(m *message) bool { c := m.claims[r]; return !came(m) && !c.waived && !c.moved && c.due.IsZero() }
			if !b.stored.made() && slices.ContainsFunc(b.messages, came) && slices.ContainsFunc(b.messages, missing) {
				a.failf("%s has only part of the batch that starts with %s", r, b.messages[0].name)
			}
		}
	}
}

// resend repeats a publish that has a dedup id, or commits one that has a token.
func (a *audit) resend(b *batch) {
	a.t.Helper()
	if b.dedup != "" {
		a.repeat(b)
	}
	if b.token == "" {
		return
	}
	switch err := a.sendCommit(b); {
	case err == nil && b.aborted.made() && !a.mayRepeat:
		a.failf("%s was aborted, and now is committed", b.token)
	case err == nil:
		b.stored = a.written()
	case !errors.Is(err, broker.ErrNoTransaction):
		a.failf("commit of %s: %v", b.token, err)
	case a.excused(b), a.mayRepeat && b.stored.made():
	case b.prepared.made(), b.stored.made():
		a.failf("commit of %s, which was prepared: %v", b.token, err)
	}
}

// fedBy says whose messages wait in a channel on their way to another.
var fedBy = map[route]route{deadLetters: mail, {"events", "copy"}: archive}

// checkIdle expects a healthy broker with nothing left to deliver.
func (a *audit) checkIdle() {
	a.t.Helper()
	if err := a.broker.Health(); err != nil {
		a.failf("unhealthy: %v", err)
	}
	for _, t := range a.broker.Stats(broker.StatsFilter{}) {
		for _, c := range t.Channels {
			if r := (route{t.Name, c.Name}); !slices.Contains(audited, r) && fedBy[r] == (route{}) {
				continue // the fault came before the script could delete it
			}
			if t.Depth != 0 || c.Depth != 0 || c.InFlight != 0 || c.Deferred != 0 {
				a.failf("%s/%s ends with depths %d and %d, %d in flight and %d deferred",
					t.Name, c.Name, t.Depth, c.Depth, c.InFlight, c.Deferred)
			}
		}
	}
}
