package diagnosis

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/progress"
)

const (
	// lookupPoll allows for consumers that hear of a node only at their next poll.
	lookupPoll = 90 * time.Second
	// manyAttempts is the delivery from which an old message is taken to keep failing.
	manyAttempts = 3
)

// A verdict is what is wrong with one part. The zero value is nothing.
type verdict struct {
	severity Severity
	cause    cause
	detail   string
}

func newVerdict(severity Severity, c cause, format string, args ...any) verdict {
	return verdict{severity, c, fmt.Sprintf(format, args...)}
}

// checkChannel judges node by node, since consumers may reach only some, and
// makes one finding of each cause.
func (e *exam) checkChannel(t fleet.Target, sum fleet.Channel, parts []part) {
	at := Place{Topic: t.Topic, Channel: t.Channel}
	e.checkPause(channelPaused, at, sum.Spread, sum.Depth)

	var worst []verdict // of each cause
	var full []string
	others := make(map[cause]int)
	for _, p := range parts {
		if p.KeysFull {
			full = append(full, p.node)
		}
		v := e.judge(t, p)
		if v.severity == "" {
			continue
		}
		i := slices.IndexFunc(worst, func(w verdict) bool { return w.cause == v.cause })
		if i < 0 {
			worst = append(worst, v)
		} else if others[v.cause]++; slices.Index(Severities, v.severity) < slices.Index(Severities, worst[i].severity) {
			worst[i] = v
		}
	}
	for _, v := range worst {
		if n := others[v.cause]; n > 0 {
			v.detail += " Likewise on " + count(n, "other node") + "."
		}
		e.add(v.severity, v.cause, at, "%s", v.detail)
	}
	if len(full) > 0 {
		e.add(Warning, keysFull, at, "Its backlog on %s has more keys than it can keep track of, so later keys wait behind earlier ones.", someOf(full))
	}
}

func (e *exam) judge(t fleet.Target, p part) verdict {
	switch {
	case p.Paused || p.Unfinished() == 0:
		return verdict{}
	case p.Progress == nil:
		return e.guess(p, e.history.Channels[t])
	}
	// It is critical once nothing has been finished for that long.
	r, severity := p.Progress, Warning
	if min(p.OldestAge, r.FinishAge) >= e.StuckAfter {
		severity = Critical
	}
	backlog := fmt.Sprintf("On %s, the oldest of its %s has waited for %s", p.node, count(p.Depth, "message"), roughly(r.WaitingAge))
	late, unattended := r.WaitingAge >= e.StuckAfter, min(r.WaitingAge, r.FinishAge) >= lookupPoll
	switch wait := r.WaitsFor; {
	case wait == progress.Forward:
		return newVerdict(severity, forwardBlocked, "On %s it cannot %s.", p.node, r.Refusal)
	case wait == progress.DeadTopic:
		return newVerdict(severity, deadBlocked, "On %s it cannot %s.", p.node, r.Refusal)
	case wait == progress.NoConsumer:
		if !late && !unattended {
			severity = Notice
		}
		return newVerdict(severity, noConsumer, "%s, and no consumer is connected there.", backlog)
	case wait == progress.RDYZero && (late || unattended):
		return newVerdict(severity, rdyZero, "%s, and every consumer there is at RDY 0.", backlog)
	case wait == progress.Backoff && late:
		return newVerdict(severity, backoff, "%s, behind earlier ones that have failed and wait to be retried.", backlog)
	case r.OldestHeld >= e.StuckAfter:
		return newVerdict(Critical, stuck, "On %s, a consumer has held a message for %s.", p.node, roughly(r.OldestHeld))
	case r.OldestAttempts >= manyAttempts && p.OldestAge >= e.StuckAfter:
		return newVerdict(severity, failing, "On %s, a message is unfinished after %s and %d attempts.", p.node, roughly(p.OldestAge), r.OldestAttempts)
	case !late:
		return verdict{}
	case wait == progress.Rate:
		return newVerdict(Warning, rateLimited, "%s, because its policy limits the rate.", backlog)
	case wait == progress.Policies || wait == progress.Handover || wait == progress.Disk:
		return newVerdict(severity, heldByNode, "%s, because of that node's %s.", backlog, wait)
	case wait == progress.Keys: // which passes by itself, however old the backlog
		return newVerdict(Notice, heldByNode, "%s. That node is reading their keys, to deliver them in turn.", backlog)
	case severity == Critical:
		return newVerdict(severity, stuck, "%s, and its consumers have finished none in %s.", backlog, roughly(r.FinishAge))
	case wait == progress.Order:
		return newVerdict(severity, ordered, "%s. Its consumers have room, but each message must wait for the one before.", backlog)
	}
	return newVerdict(severity, behind, "%s. Its consumers finish messages, but not enough.", backlog)
}

// guess is judge for a stock or older node, which says nothing of causes.
func (e *exam) guess(p part, seen Activity) verdict {
	age := seen.Stalled
	if p.Deferred == 0 { // or the oldest may be old by design
		age = max(age, p.OldestAge)
	}
	severity := Warning
	if seen.Stalled >= e.StuckAfter {
		severity = Critical
	}
	switch late := age >= e.StuckAfter; {
	case p.Depth+p.InFlight == 0:
	case p.Depth > 0 && p.ClientCount == 0 && !seen.Consumed: // those who pull are no clients
		if !late && seen.Stalled < lookupPoll {
			severity = Notice
		}
		return newVerdict(severity, noConsumer, "On %s it holds %s, and no consumer is connected there.", p.node, count(p.Depth, "message"))
	case late:
		return newVerdict(severity, stuck, "On %s, a message is unfinished after %s; %s waiting, %s in flight.",
			p.node, roughly(age), grouped(p.Depth), grouped(p.InFlight))
	}
	return verdict{}
}
