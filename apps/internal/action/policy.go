package action

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// This file has the verbs that write a policy.

func badPolicy(err error) error {
	if err == nil {
		return nil
	}
	return invalidf("INVALID_POLICY", "%v", err)
}

// edit returns what the request does to a daemon's policies, and refuses a bad value.
func (r Request) edit(known fleet.Policies) (Edit, error) {
	old, exists := ownPolicy(known, r.Target())
	if r.Verb == DeletePolicy {
		return newEdit(old, exists, nil, fleet.DeletePolicy, nil), nil
	}
	fields := Fields{}
	maps.Copy(fields, r.Fields)
	base, how := old, fleet.MergePolicy
	if r.Replace {
		base.Fields, how = nil, fleet.ReplacePolicy
	}
	body, err := json.Marshal(fields)
	if err != nil {
		return Edit{}, badPolicy(err)
	}
	next, err := base.Merge(body)
	if err = cmp.Or(old.CheckHomesKept(body), err); err != nil {
		return Edit{}, badPolicy(err)
	}
	others := slices.DeleteFunc(slices.Clone(known.Policies), func(p policy.Policy) bool { return patternsOf(p) == r.Target() })
	if fields["forward_to"] != nil && FieldText(next.Fields["forward_to"]) != "" {
		err = policy.NewSet(append(others, next), known.Local).CheckLoops()
	}
	if settled, refusal := policy.SettleHomes(known.Policies, next, nil); refusal == nil {
		next = settled
	} else if !errors.Is(refusal, policy.ErrNoHomes) {
		err = cmp.Or(err, refusal)
	}
	if !exists && len(next.Fields) == 0 && len(fields) > 0 {
		return newEdit(old, false, nil, fleet.DeletePolicy, nil), badPolicy(err) // removing fields makes no policy
	}
	return newEdit(old, exists, &next, how, fields), badPolicy(err)
}

func lookPolicy(_ context.Context, p *planner, s *site) (Step, error) {
	if s.stock() {
		return Step{}, refusef(http.StatusNotImplemented, "STOCK", "stock NSQ has no policies")
	}
	e, err := p.edit(*s.policies)
	if e.idle() {
		return Step{Status: Unchanged}, err
	}
	return Step{Status: Ready}, err
}

// candidates returns each node's policies, or with no node those of a lookupd.
func (p *planner) candidates(ctx context.Context) (candidates []fleet.Policies) {
	for _, s := range p.sites {
		if !s.stock() {
			candidates = append(candidates, *s.policies)
		}
	}
	for _, n := range p.roster.Entries {
		if len(candidates) == 0 {
			if known, err := p.Client.Policies(ctx, n.Address, fleet.Target{}); err == nil {
				candidates = append(candidates, known)
			}
		}
	}
	return candidates
}

func describePolicy(ctx context.Context, p *planner) error {
	p.findKeepers()
	p.Summary = fmt.Sprintf("This changes nothing in the policy %s.", p.Target())
	for i, known := range p.candidates(ctx) { // nodes that do not gossip may differ
		e, err := p.edit(known)
		if err != nil {
			return err
		}
		if i == 0 {
			if err := p.checkExists(known); err != nil {
				return err
			}
			p.repeat = []Edit{e}
		}
		if !e.idle() {
			p.repeat = nil
			p.Edits, p.Summary = []Edit{e}, fmt.Sprintf("This %s on every node at once.", e.headline())
			p.Risky = e.Deletes
			p.warnOfDrops(known, e)
			p.warnOfNewChannel(e)
			break
		}
	}
	return nil
}

func (p *planner) checkExists(known fleet.Policies) error {
	switch _, exists := ownPolicy(known, p.Target()); {
	case p.Exists == nil || *p.Exists == exists:
		return nil
	case exists:
		return refusef(http.StatusConflict, "POLICY_EXISTS", "there is a policy for %s already; edit that one", p.Target())
	}
	return refusef(http.StatusConflict, "POLICY_GONE", "the policy for %s has been deleted meanwhile", p.Target())
}

// warnOfDrops makes a plan risky if its edit may destroy something at once.
func (p *planner) warnOfDrops(known fleet.Policies, e Edit) {
	var retention time.Duration // the longest that the change might cut short
	for _, rule := range known.Policies {
		if policy.Match(rule.Topic, p.Topic) || policy.Match(p.Topic, rule.Topic) {
			kept, _ := policy.ParseDuration(FieldText(rule.Fields["retention"]))
			retention = max(retention, kept)
		}
	}
	var risky []string
	for _, c := range e.Changes {
		text, drops := FieldText(c.New), false
		switch c.Field {
		case "max_age", "max_bytes", "max_depth":
			drops = !slices.Contains([]string{"", "none", "0", "0s"}, text)
		case "on_full":
			drops = text == "drop_oldest"
		case "retention":
			kept, _ := policy.ParseDuration(text)
			drops = kept < retention
		case "scope":
			if FieldText(c.Old) == "cluster" {
				p.Risky = true
				p.warnf("This ends the cluster-wide order, dedup and transactions of %s. What is stored drains where it is.", p.Target())
			}
		}
		if drops {
			risky = append(risky, c.Field)
		}
	}
	if len(risky) > 0 {
		p.Risky = true
		p.warnf("Changing %s for %s can drop messages at once, on every node.", strings.Join(risky, " and "), p.Target())
	}
}

// warnOfNewChannel warns of a new policy that makes a channel which no node has. Beside
// other channels that may be a typo, so it is risky.
func (p *planner) warnOfNewChannel(e Edit) {
	if !e.Creates || p.Channel == "" || policy.IsGlob(p.Channel) || protocol.IsEphemeral(p.Channel) {
		return
	}
	var names []string
	for _, s := range p.sites {
		for _, t := range s.stats.Topics {
			for _, c := range t.Channels {
				if policy.Match(p.Topic, t.Name) {
					names = append(names, c.Name)
				}
			}
		}
	}
	if names = sorted(names); slices.Contains(names, p.Channel) {
		return
	}
	p.warnf("No node has the channel %s. This policy makes it, and it keeps every new message until that is consumed.", p.Target())
	if p.Risky = p.Risky || len(names) > 0; len(names) > 0 {
		p.warnf("The channels there are now: %.200s.", strings.Join(names, ", "))
	}
}

// writeAll makes the plan's edits until one is refused, as later ones may rest on it.
// It leaves one receipt, in which a node is saved only if it has saved them all.
func (r *runner) writeAll(ctx context.Context) error {
	for i, e := range slices.Concat(r.Edits, r.repeat) {
		before := r.result.Receipt
		err := r.write(ctx, e)
		if i == 0 && err == nil {
			continue
		} else if i == 0 {
			return err
		}
		now := &r.result.Receipt
		if err != nil {
			now.Saved, now.Warnings = nil, append(now.Warnings, fmt.Sprintf("Only the first %d of %d changes were made.", i, len(r.Edits)))
			return err
		}
		now.Saved = slices.DeleteFunc(now.Saved, func(node string) bool { return !slices.Contains(before.Saved, node) })
		now.Unsaved, now.Warnings = append(now.Unsaved, before.Unsaved...), sorted(append(now.Warnings, before.Warnings...))
		now.Leftovers += before.Leftovers
	}
	return nil
}

// runPolicy writes policies. Its rows come from the receipts, as gossip reaches nodes that the caller can't.
func (r *runner) runPolicy(ctx context.Context) {
	refusal := r.writeAll(ctx)
	receipt, steps := r.result.Receipt, slices.Clone(r.Steps)
	for _, node := range receipt.Saved {
		steps = append(steps, Step{Node: node})
	}
	for _, u := range receipt.Unsaved {
		steps = append(steps, Step{Node: u.Node})
	}
	if refusal != nil && len(r.nodes(Step.present)) == 0 {
		for _, n := range r.keepers {
			steps = append(steps, Step{Node: n.Name, Status: Ready})
		}
	}
	for i, s := range steps {
		if slices.IndexFunc(steps, func(other Step) bool { return other.Node == s.Node }) < i {
			continue
		}
		unsaved := slices.IndexFunc(receipt.Unsaved, func(u fleet.Unsaved) bool { return u.Node == s.Node })
		switch {
		case slices.Contains(receipt.Saved, s.Node):
			r.record(s.Node, done(len(r.Edits) > 0 && s.Status != Unchanged, "Saved.", Effect{}), nil)
		case s.err != nil, len(r.Edits)+len(r.repeat) == 0:
			r.record(s.Node, r.skip(s), s.err)
		case r.unsaved[s.Node] != nil:
			r.record(s.Node, Outcome{}, r.unsaved[s.Node])
		case unsaved >= 0:
			r.record(s.Node, Outcome{}, errors.New(cmp.Or(receipt.Unsaved[unsaved].Detail, receipt.Unsaved[unsaved].Reason)))
		default:
			r.record(s.Node, Outcome{}, errors.New("no receipt names it"))
		}
	}
	if r.result.Warnings = receipt.Warnings; receipt.Leftovers > 0 {
		r.result.Warnings = append(r.result.Warnings, fmt.Sprintf(
			"Stored before, and to drain where they are, outside the cluster's order and dedup: %s.", count(receipt.Leftovers, "message")))
	}
}
