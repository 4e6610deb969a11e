package action

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// This file has the verbs that make and delete topics and channels.

// addLookupds gives each lookupd a step, which depends on whether it lists the name.
func (p *planner) addLookupds(ctx context.Context, listed, unlisted Step) {
	var answering []fleet.Node
	for _, l := range p.lookupds {
		if l.Err == nil {
			answering = append(answering, l.Node)
		} else {
			p.add(l.Node, Step{Lookupd: true}, l.Err)
		}
	}
	for _, answer := range fleet.Each(ctx, answering, func(ctx context.Context, n fleet.Node) (bool, error) {
		if p.Channel == "" {
			names, err := p.Client.Topics(ctx, n.Address)
			return slices.Contains(names, p.Topic), err
		}
		names, err := p.Client.Channels(ctx, n.Address, p.Topic)
		return slices.Contains(names, p.Channel), err
	}) {
		step := unlisted
		if answer.Value {
			step = listed
		}
		step.Lookupd = true
		p.add(answer.Node, step, answer.Err)
	}
}

func lookCreate(_ context.Context, p *planner, s *site) (Step, error) {
	elsewhere := p.Channel != "" && slices.ContainsFunc(p.sites, func(other *site) bool { return other.hasTopic })
	if p.AsNSQ {
		elsewhere = len(p.lookupds) > 0
	}
	switch {
	case s.has:
		return Step{Status: Unchanged, Detail: "It has it already."}, nil
	case s.hasTopic || p.Node != "":
	case elsewhere:
		return Step{Status: Absent, Detail: "It does not have the topic."}, nil
	case s.stats.Draining:
		return Step{Status: Absent, Detail: "It is draining."}, nil
	}
	return Step{Status: Ready}, nil
}

func describeCreate(ctx context.Context, p *planner) error {
	p.Summary = fmt.Sprintf("This makes the %s %s %s.", p.Target().Kind(), p.Target(), p.reach())
	if p.Node == "" {
		p.addLookupds(ctx, Step{Status: Unchanged, Detail: "It lists the name already."}, Step{Status: Ready, Detail: "It lists the name."})
	}
	// A node gets the cluster's channels only with a new topic, but a policy's at any time.
	if p.Channel != "" && len(p.nodes(Step.missing)) > 0 && p.mayHoldForCluster(ctx) {
		if own, exists := ownPolicy(p.reference(), p.Target()); !exists {
			p.Edits = []Edit{newEdit(own, false, &own, fleet.MergePolicy, Fields{})}
			p.Summary += " An empty policy of that name makes it on the missing nodes when they return."
		}
	}
	return nil
}

func doCreate(ctx context.Context, r *runner, s Step) (Outcome, error) {
	err := r.Client.Act(ctx, s.address, fleet.Create, fleet.Target{Topic: r.Topic})
	if err == nil && r.Channel != "" {
		err = r.Client.Act(ctx, s.address, fleet.Create, r.Target())
	}
	return done(true, s.Detail, Effect{}), err
}

func lookDelete(ctx context.Context, p *planner, s *site) (Step, error) {
	counted, step, err := p.preview(ctx, s)
	step.Loses = counted.Unfinished + counted.Backlog + counted.Staged
	consumers := s.channel.ClientCount
	var details []string
	if p.Channel == "" {
		for _, c := range s.topic.Channels {
			consumers += c.ClientCount
		}
		details = append(details, count(len(s.topic.Channels), "channel"))
		if counted.Stored > 0 {
			details = append(details, count(counted.Stored, "stored message"))
		}
	}
	step.Detail = "It has " + strings.Join(append(details, count(consumers, "consumer")), ", ") + "."
	return step, err
}

func describeDelete(ctx context.Context, p *planner) error {
	loses, _ := p.totals()
	p.Summary = fmt.Sprintf("This deletes the %s %s for good %s, with %s, and disconnects its consumers.",
		p.Target().Kind(), p.Target(), p.reach(), count(loses, "unfinished message"))
	if len(p.nodes(Step.ready)) == 0 {
		p.Summary = fmt.Sprintf("No node that answered has %s, so only the name is deleted.", p.Target())
	}
	if p.Verb == Tombstone {
		hide := Step{Status: Ready, Detail: "It hides that node from the topic's consumers."}
		p.addLookupds(ctx, hide, hide)
	}
	if p.Node != "" {
		return nil
	}
	p.addLookupds(ctx, Step{Status: Ready, Detail: "It forgets the name."}, Step{Status: Absent})
	if len(p.nodes(Step.missing)) > 0 {
		p.warnf("A missing node that has it brings it back, with its messages.")
	}
	p.planPolicyCleanup()
	return nil
}

// planPolicyCleanup undoes what Pause and Create have put in policies, which would
// bring a channel back, or pause a new topic of the same name.
func (p *planner) planPolicyCleanup() {
	for _, rule := range p.reference().Policies {
		own := rule.Topic == p.Topic && (rule.Channel == p.Channel || p.Channel == "" && !policy.IsGlob(rule.Channel))
		lifted := own && (pauses(rule) || len(rule.Fields) == 0)
		if lifted {
			p.Edits = append(p.Edits, liftPause(rule))
		}
		stays := !lifted || !p.Edits[len(p.Edits)-1].Deletes
		if stays && p.Channel != "" && rule.Channel == p.Channel && policy.Match(rule.Topic, p.Topic) && !protocol.IsEphemeral(p.Channel) {
			p.warnf("The policy %s names this channel, and will make it again. Delete that policy too.", rule)
		}
	}
	p.findKeepers()
}

func doDelete(ctx context.Context, r *runner, s Step) (Outcome, error) {
	var err error
	switch {
	case s.Lookupd && r.Verb == Tombstone:
		err = r.Client.Tombstone(ctx, s.address, r.Topic, r.nodes(func(Step) bool { return true })[0])
	case s.Bound == "" || r.Arrivals:
		err = r.Client.Act(ctx, s.address, fleet.Delete, r.Target())
	default:
		err = r.Client.DeleteWithin(ctx, s.address, r.Target(), s.Bound)
	}
	if s.Lookupd {
		return done(true, s.Detail, Effect{}), err
	}
	return done(true, "Deleted.", Effect{}), err
}
