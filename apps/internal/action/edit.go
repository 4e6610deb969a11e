package action

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

// An Edit is a write to one policy.
type Edit struct {
	Topic   string         `json:"topic"`
	Channel string         `json:"channel,omitempty"`
	Creates bool           `json:"creates,omitempty"`
	Deletes bool           `json:"deletes,omitempty"`
	Changes policy.Changes `json:"changes"`

	how    fleet.PolicyWrite
	fields Fields
}

// newEdit returns the write that turns old into next, or for nil deletes it.
func newEdit(old policy.Policy, exists bool, next *policy.Policy, how fleet.PolicyWrite, fields Fields) Edit {
	return Edit{
		Topic: old.Topic, Channel: old.Channel, Creates: !exists && next != nil, Deletes: exists && next == nil,
		Changes: append(policy.Changes{}, old.ChangesTo(*cmp.Or(next, new(policy.Policy)))...), how: how, fields: fields,
	}
}

// Patterns returns the names of the edit's policy.
func (e Edit) Patterns() fleet.Target { return fleet.Target{Topic: e.Topic, Channel: e.Channel} }

func (e Edit) idle() bool { return !e.Creates && !e.Deletes && len(e.Changes) == 0 }

func (e Edit) equal(other Edit) bool {
	same := func(a, b policy.Change) bool {
		return a.Field == b.Field && sameValue(a.Old, b.Old) && sameValue(a.New, b.New)
	}
	return e.Patterns() == other.Patterns() && e.Creates == other.Creates && e.Deletes == other.Deletes &&
		slices.EqualFunc(e.Changes, other.Changes, same)
}

// String describes the edit for people and logs.
func (e Edit) String() string {
	if len(e.Changes) == 0 {
		return e.headline()
	}
	return e.headline() + " (" + e.Changes.String() + ")"
}

func (e Edit) headline() string {
	verb := "changes"
	if e.Creates {
		verb = "makes"
	} else if e.Deletes {
		verb = "deletes"
	}
	return verb + " the policy " + e.Patterns().String()
}

func patternsOf(p policy.Policy) fleet.Target {
	return fleet.Target{Topic: p.Topic, Channel: p.Channel}
}

// ownPolicy returns the cluster's policy that has exactly these patterns, or an empty one.
func ownPolicy(known fleet.Policies, t fleet.Target) (own policy.Policy, exists bool) {
	own = policy.Policy{Topic: t.Topic, Channel: t.Channel, Fields: Fields{}}
	i := slices.IndexFunc(known.Policies, func(p policy.Policy) bool { return patternsOf(p) == t })
	if i >= 0 && known.Policies[i].Fields != nil {
		own = known.Policies[i]
	}
	return own, i >= 0
}

// reference returns the policies of the first node that has any to give.
func (p *planner) reference() fleet.Policies {
	for _, s := range p.sites {
		if s.policies != nil {
			return *s.policies
		}
	}
	return fleet.Policies{}
}

// findKeepers lists the daemons that can take a policy.
func (p *planner) findKeepers() {
	p.keepers = slices.Clone(p.roster.Entries)
	for _, s := range p.sites {
		if !s.stock() {
			p.keepers = append(p.keepers, s.Node)
		}
	}
}

// writeEdits makes the edits that go with another action, and warns of those that fail.
func (r *runner) writeEdits(ctx context.Context) {
	for _, e := range r.Edits {
		if err := r.write(ctx, e); err != nil {
			r.result.Unwritten = fmt.Errorf("the policy %s was not changed: %w", e.Patterns(), err)
			r.result.Warnings = append(r.result.Warnings, fmt.Sprintf("This holds only where it says so, as %v", r.result.Unwritten))
		}
	}
}

// write makes an edit through one daemon, which tells all that gossip with it, and then
// through each node that is left. It fails if no daemon took it.
func (r *runner) write(ctx context.Context, e Edit) error {
	body, err := json.Marshal(e.fields)
	if err != nil {
		return err
	}
	var (
		all   = fleet.Receipt{Saved: []string{}, Unsaved: []fleet.Unsaved{}, Warnings: []string{}}
		taken bool
		first error
	)
	for _, n := range r.keepers {
		if slices.Contains(all.Saved, n.Name) || taken && stepOf(r.Steps, n.Name).Node == "" {
			continue
		}
		receipt, err := r.Client.WritePolicy(ctx, n.Address, e.how, e.Patterns(), body)
		if err != nil {
			r.unsaved[n.Name], first = err, cmp.Or(first, error(fleet.Failure{Node: n, Err: err}))
			if !taken && wrongEverywhere(err) {
				break
			}
			continue
		}
		taken, all.Policy, all.Leftovers = true, receipt.Policy, all.Leftovers+receipt.Leftovers
		all.Saved, all.Unsaved = append(all.Saved, receipt.Saved...), append(all.Unsaved, receipt.Unsaved...)
		all.Warnings = append(all.Warnings, receipt.Warnings...)
		if step := stepOf(r.Steps, n.Name); step.Node != "" && !step.Lookupd && len(receipt.Unsaved) == 0 {
			all.Saved = append(all.Saved, n.Name) // it may know itself by another name
		}
	}
	if !taken {
		for _, n := range r.keepers {
			r.unsaved[n.Name] = cmp.Or(r.unsaved[n.Name], errors.Unwrap(first))
		}
		return cmp.Or(first, error(errStock))
	}
	all.Saved, all.Warnings = sorted(all.Saved), sorted(all.Warnings)
	all.Unsaved = slices.DeleteFunc(all.Unsaved, func(u fleet.Unsaved) bool { return slices.Contains(all.Saved, u.Node) })
	for _, node := range all.Saved {
		delete(r.unsaved, node)
	}
	if r.result.Receipt = all; !e.idle() {
		r.result.Edits = append(r.result.Edits, e)
	}
	return nil
}

// wrongEverywhere reports whether a daemon has refused a policy for what it says.
func wrongEverywhere(err error) bool {
	refusal, ok := errors.AsType[*fleet.Error](err)
	return ok && (refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusConflict)
}

func sorted(texts []string) []string {
	slices.Sort(texts)
	return slices.Compact(texts)
}
