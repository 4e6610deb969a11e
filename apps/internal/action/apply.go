package action

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

// This file has the verb that makes the cluster's policies those of a list.

// writes returns the requests that bring a daemon's policies to r's.
//
// They take effect one by one, so their order keeps every field of every topic at
// either its old or its new value: first values are set, from the narrowest policy to the
// broadest, and then values are removed, from the broadest to the narrowest. In any
// other order a broad max_age could be in force before the exception to it.
func (r Request) writes(known fleet.Policies) []Request {
	var sets, removals []Request
	wanted := make(map[fleet.Target]policy.Policy)
	for _, p := range slices.SortedFunc(slices.Values(r.Policies), policy.ByPrecedence) {
		wanted[patternsOf(p)] = p
		old, exists := ownPolicy(known, patternsOf(p))
		if !exists || slices.ContainsFunc(old.ChangesTo(p), setsValue) {
			sets = append(sets, Request{Verb: SetPolicy, Topic: p.Topic, Channel: p.Channel, Fields: p.Fields})
		}
	}
	for _, old := range slices.Backward(slices.SortedFunc(slices.Values(known.Policies), policy.ByPrecedence)) {
		removal := Request{Verb: SetPolicy, Topic: old.Topic, Channel: old.Channel, Fields: Fields{}}
		p, kept := wanted[patternsOf(old)]
		if holdsPause(old) {
			old, kept = withoutPause(old), kept || r.Prune
		}
		for name := range old.WithHomes(nil).Fields {
			if kept && p.Fields[name] == nil {
				removal.Fields[name] = json.RawMessage("null")
			}
		}
		if !kept && r.Prune {
			removal.Verb = DeletePolicy
		}
		if len(removal.Fields) > 0 || removal.Verb == DeletePolicy {
			removals = append(removals, removal)
		}
	}
	return append(sets, removals...)
}

// setsValue reports whether a change gives a field another value. TOML and JSON
// may spell one number in two ways.
func setsValue(c policy.Change) bool {
	var old, next float64
	return c.New != nil && (json.Unmarshal(c.Old, &old) != nil || json.Unmarshal(c.New, &next) != nil || old != next)
}

// edits plays r's writes on a copy of a daemon's policies. One that the daemon would
// refuse, such as a forward_to that would close a loop, waits until it would not.
func (r Request) edits(known fleet.Policies) (edits []Edit, err error) {
	known.Policies = slices.Clone(known.Policies)
	play := func(e Edit) { edits, known.Policies = append(edits, e), e.applyTo(known) }
	for waiting := r.writes(known); len(waiting) > 0; {
		var refusal error
		next := slices.IndexFunc(waiting, func(w Request) bool {
			e, err := w.edit(known)
			if err == nil {
				play(e)
				return true
			}
			refusal = cmp.Or(refusal, fmt.Errorf("the policy %s: %w", w.Target(), err))
			if e, err := w.independentPart(known).edit(known); err == nil && len(e.Changes) > 0 {
				play(e) // these fields must keep their turn
			}
			return false
		})
		if next < 0 {
			return nil, refusal
		}
		waiting = slices.Delete(waiting, next, next+1)
	}
	return edits, nil
}

// independentPart returns a write without the fields that other fields and policies can rule out.
func (r Request) independentPart(known fleet.Policies) Request {
	part := Request{Verb: SetPolicy, Topic: r.Topic, Channel: r.Channel, Fields: Fields{}}
	maps.Copy(part.Fields, r.Fields)
	if old, _ := ownPolicy(known, r.Target()); r.Verb == DeletePolicy {
		for name := range old.WithHomes(nil).Fields {
			part.Fields[name] = json.RawMessage("null")
		}
	}
	for _, name := range []string{"forward_to", "replicas", "scope", "sync"} {
		delete(part.Fields, name)
	}
	return part
}

// applyTo returns a daemon's policies as they are after e. It reuses their slice.
func (e Edit) applyTo(known fleet.Policies) []policy.Policy {
	next, _ := ownPolicy(known, e.Patterns())
	others := slices.DeleteFunc(known.Policies, func(p policy.Policy) bool { return patternsOf(p) == e.Patterns() })
	if e.Deletes {
		return others
	}
	next.Fields = maps.Clone(next.Fields)
	for _, c := range e.Changes {
		if next.Fields[c.Field] = c.New; c.New == nil {
			delete(next.Fields, c.Field)
		}
	}
	return append(others, next)
}

func lookApply(_ context.Context, p *planner, s *site) (Step, error) {
	switch {
	case s.stock():
		return Step{}, refusef(http.StatusNotImplemented, "STOCK", "stock NSQ has no policies")
	case len(p.writes(*s.policies)) == 0:
		return Step{Status: Unchanged}, nil
	}
	return Step{Status: Ready}, nil
}

func describeApply(ctx context.Context, p *planner) error {
	p.findKeepers()
	for _, known := range p.candidates(ctx) {
		edits, err := p.edits(known)
		switch {
		case err != nil:
			return err
		case len(edits) == 0:
		case len(p.Edits) == 0:
			p.Edits = edits
			p.warnOfEdits(known)
		case !slices.EqualFunc(edits, p.Edits, Edit.equal):
			return refusef(http.StatusConflict, "POLICIES_DIFFER", "the nodes do not have the same policies: try again, or run nsqctl doctor")
		}
	}
	_, paused := SplitPauses(p.reference().Policies)
	for _, t := range paused {
		if listed, _ := ownPolicy(fleet.Policies{Policies: p.Policies}, t); listed.Fields[pausedField] == nil {
			p.warnf("%s is paused, and stays so until 'nsqctl unpause %[1]s'.", t)
		}
	}
	p.Summary, p.Risky = fmt.Sprintf("This makes %s to the policies of every node.", count(len(p.Edits), "change")), len(p.Edits) > 0
	return nil
}

// warnOfEdits gives the warnings that each edit would get by itself.
func (p *planner) warnOfEdits(known fleet.Policies) {
	for _, e := range p.Edits {
		one := *p
		one.Topic, one.Channel = e.Topic, e.Channel
		one.warnOfDrops(known, e)
		one.warnOfNewChannel(e)
		p.Warnings = one.Warnings
	}
}
