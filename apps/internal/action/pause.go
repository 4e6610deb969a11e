package action

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A pause for the cluster is the field "paused" in the policy that has the target's
// exact names, since policies reach the nodes that join or return. A node that takes no
// such policy gets NSQ's pause, which is its own.

const pausedField = "paused"

func pauses(p policy.Policy) bool { return FieldText(p.Fields[pausedField]) == "true" }

// holdsPause reports whether a policy has the kind of pause that [Pause] makes. That is
// the state of an incident and not configuration, so files neither take nor end it.
func holdsPause(p policy.Policy) bool {
	return pauses(p) && !policy.IsGlob(p.Topic) && !policy.IsGlob(p.Channel)
}

// SplitPauses returns policies as they are without the pauses that [Pause] makes, and what those pause.
func SplitPauses(policies []policy.Policy) (rest []policy.Policy, paused []fleet.Target) {
	rest = []policy.Policy{}
	for _, p := range policies {
		if holdsPause(p) {
			paused = append(paused, patternsOf(p))
			if p = withoutPause(p); len(p.Fields) == 0 {
				continue
			}
		}
		rest = append(rest, p)
	}
	return rest, paused
}

func withoutPause(p policy.Policy) policy.Policy {
	p.Fields = maps.Clone(p.Fields)
	delete(p.Fields, pausedField)
	return p
}

func (s *site) paused(t fleet.Target) bool {
	if t.Channel == "" {
		return s.topic.Paused
	}
	return s.channel.Paused
}

// forCluster reports whether the request is one that a policy can stand for. An
// ephemeral name's would outlive it.
func (r Request) forCluster() bool {
	return r.Node == "" && !r.AsNSQ && !protocol.IsEphemeral(r.Topic) && !protocol.IsEphemeral(r.Channel)
}

// mayHoldForCluster reports whether the request should write a policy, and some
// daemon would take that from this caller. It warns if none would.
func (p *planner) mayHoldForCluster(ctx context.Context) bool {
	if !p.forCluster() {
		return false
	}
	p.findKeepers()
	why := "stock NSQ has no policies"
	for _, n := range p.keepers {
		rights, err := p.Client.Rights(ctx, n.Address, p.Topic)
		if why = rights.Refused["policy"]; err == nil && why == "" || errors.Is(err, fleet.ErrUnsupported) {
			return true
		} else if err != nil {
			why = err.Error()
		}
	}
	p.warnf("This will not hold for a node that joins or returns, which takes a policy: %s.", why)
	return false
}

func lookPause(_ context.Context, p *planner, s *site) (Step, error) {
	if !s.has {
		return Step{}, notFound(p.Target())
	}
	if s.paused(p.Target()) {
		return Step{Status: Unchanged, Detail: "It is paused already."}, nil
	}
	return Step{Status: Ready}, nil
}

func describePause(ctx context.Context, p *planner) error {
	effect := "Deliveries stop, and new messages wait in the channel."
	if p.Channel == "" {
		effect = "Publishes still succeed, but wait in the topic. Channels deliver what they already have."
	}
	reach := p.reach()
	// No policy is written for a name that no node has, which may be a typo.
	if len(p.nodes(Step.present)) > 0 && p.mayHoldForCluster(ctx) {
		reach = "on every node, those that join or return too"
		for _, s := range p.sites {
			if s.stock() {
				continue
			}
			if own, exists := ownPolicy(*s.policies, p.Target()); !pauses(own) && len(p.Edits) == 0 {
				change := Fields{pausedField: json.RawMessage("true")}
				next := own
				next.Fields = maps.Clone(own.Fields)
				maps.Copy(next.Fields, change)
				p.Edits = []Edit{newEdit(own, exists, &next, fleet.MergePolicy, change)}
			}
			if step := p.step(s.Name); s.hasTopic && !s.has {
				step.Status, step.Detail, step.err = Ready, "It gets the channel, paused.", nil
			}
		}
	}
	p.Summary = fmt.Sprintf("This pauses %s %s. %s", p.Target(), reach, effect)
	return nil
}

func doPause(ctx context.Context, r *runner, s Step) (Outcome, error) {
	if slices.Contains(r.result.Receipt.Saved, s.Node) {
		return done(true, "Paused.", Effect{}), nil
	}
	return done(true, "Paused on this node.", Effect{}), r.Client.Act(ctx, s.address, fleet.Pause, r.Target())
}

func lookUnpause(_ context.Context, p *planner, s *site) (Step, error) {
	if !s.has {
		return Step{}, notFound(p.Target())
	}
	step := Step{Status: Ready}
	if p.Channel != "" && s.topic.Paused {
		step.Detail = "Its topic stays paused, so it gets no new messages."
	}
	if !s.paused(p.Target()) {
		step.Status = Unchanged
	} else if !s.stock() {
		return step, p.checkNoOtherPause(*s.policies)
	}
	return step, nil
}

// checkNoOtherPause fails if a policy that the request leaves alone keeps the target paused.
func (p *planner) checkNoOtherPause(known fleet.Policies) error {
	rules := slices.DeleteFunc(slices.Clone(known.Policies), func(rule policy.Policy) bool {
		return p.Node == "" && patternsOf(rule) == p.Target() && pauses(rule)
	})
	v := policy.NewSet(rules, known.Local).Explain(p.Topic, p.Channel, false)[pausedField]
	if FieldText(v.Value) != "true" {
		return nil
	}
	where := ""
	if v.Source == policy.FromLocal {
		where = ", in the node's config file,"
	}
	return refusef(http.StatusConflict, "PAUSED_BY_POLICY", "the policy %s%s keeps it paused; change that",
		fleet.Target{Topic: v.Topic, Channel: v.Channel}, where)
}

func describeUnpause(_ context.Context, p *planner) error {
	p.Summary = fmt.Sprintf("This resumes %s %s.", p.Target(), p.reach())
	blocked := len(p.nodes(Step.present)) == 0 && len(p.nodes(func(s Step) bool { return s.Status == Failed })) > 0
	for _, s := range p.sites {
		if s.stock() || p.Node != "" || blocked {
			continue
		}
		if own, _ := ownPolicy(*s.policies, p.Target()); pauses(own) {
			p.Edits = []Edit{liftPause(own)}
			p.findKeepers()
			break
		}
	}
	return nil
}

// liftPause returns the edit that takes a policy's pause away, and the policy too
// if it has nothing else.
func liftPause(own policy.Policy) Edit {
	next := withoutPause(own)
	if len(next.Fields) == 0 {
		return newEdit(own, true, nil, fleet.DeletePolicy, nil)
	}
	return newEdit(own, true, &next, fleet.MergePolicy, Fields{pausedField: json.RawMessage("null")})
}

func doUnpause(ctx context.Context, r *runner, s Step) (Outcome, error) {
	if err := r.unsaved[s.Node]; err != nil && !errors.Is(err, fleet.ErrUnsupported) {
		return Outcome{}, fmt.Errorf("its policy keeps it paused: %w", err)
	}
	return done(true, s.Detail, Effect{}), r.Client.Act(ctx, s.address, fleet.Unpause, r.Target())
}
