package action

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/replication"
)

// This file has the verbs that take messages by their key or id.

func (r Request) checkCancel() error {
	_, validID := protocol.ParseID([]byte(r.ID))
	switch {
	case r.Channel != "":
		return invalidf("INVALID_CHANNEL", "%s is for every channel: name only the topic", r.Verb)
	case r.Node != "":
		return invalidf("INVALID_BODY", "%s is for every node", r.Verb)
	case (r.Key == "") == (r.ID == ""):
		return invalidf("INVALID_BODY", `give either "key" or "id"`)
	case r.ID != "" && !validID:
		return invalidf("INVALID_BODY", `"id" is %.40q: want 16 lowercase hex digits`, r.ID)
	}
	return nil
}

func (r Request) cancellation(bound string) fleet.Cancellation {
	return fleet.Cancellation{Topic: r.Topic, ID: r.ID, Key: r.Key, Erase: r.Verb == Erase, Bound: bound}
}

// lookCancel asks a node that lacks the topic too, as it may have dead letters of it.
// One that finds nothing is still ready: it may hold the bytes of what it has freed,
// or a finish that is not yet on its disk.
func lookCancel(ctx context.Context, p *planner, s *site) (Step, error) {
	counted, err := p.patient().PreviewCancel(ctx, s.Address, p.cancellation(s.bound))
	if errors.Is(err, fleet.ErrUnsupported) && !s.has {
		return Step{}, notFound(p.Target())
	}
	step := Step{Status: Ready, Bound: counted.Bound, Loses: counted.Cancelled + counted.DeadLetters, coverage: counted.Coverage}
	if counted.NoTopic {
		step.Status = Absent
	} else if step.Loses > 0 {
		step.Detail = tallied(counted.Tally) + "."
	}
	return step, err
}

func tallied(t fleet.Tally) string {
	if t.DeadLetters == 0 {
		return count(t.Cancelled, "message")
	}
	return count(t.Cancelled, "message") + " and " + count(t.DeadLetters, "dead letter")
}

func describeCancel(_ context.Context, p *planner) error {
	p.checkCoverage()
	which := fmt.Sprintf("the key %q", p.Key)
	if p.ID != "" {
		which = "the id " + p.ID
	}
	loses, _ := p.totals()
	if p.Risky = loses > 0; p.Verb == Erase {
		p.Summary = fmt.Sprintf("This erases the messages of %s with %s, finished or not, and their dead letters: %d in all. Their bytes leave the disks.", p.Topic, which, loses)
	} else {
		p.Summary = fmt.Sprintf("This takes the unfinished messages of %s with %s from every channel, with their dead letters, for good: %d in all.", p.Topic, which, loses)
	}
	p.Summary += " Later messages stay, as do copies that were forwarded to another topic. One that is in flight may already be with its consumer."
	return nil
}

// checkCoverage flags the volumes that nobody led while the nodes counted.
func (p *planner) checkCoverage() {
	var all []replication.Coverage
	for _, s := range p.Steps {
		all = append(all, s.coverage)
	}
	for _, s := range p.Steps {
		if err := s.coverage.Check(all); err != nil {
			p.flagLeaderless(s.Node, err)
		}
	}
}

func doCancel(ctx context.Context, r *runner, s Step) (Outcome, error) {
	taken, err := r.patient().Cancel(ctx, s.address, r.cancellation(s.Bound))
	detail := tallied(taken) + " cancelled."
	if r.Verb == Erase {
		detail = tallied(taken) + " erased."
	}
	return done(taken.Cancelled+taken.DeadLetters > 0, detail, Effect{Tally: &taken}), err
}
