package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
)

// actions returns the cluster at --address.
func (s *session) actions() action.Cluster {
	return action.Cluster{Client: s.client, Roster: s.roster, WorkTimeout: max(s.timeout, workTimeout)}
}

func (s *session) roster(ctx context.Context, only string) (action.Roster, error) {
	c, err := s.discover(ctx, only)
	r := action.Roster{Nodes: c.nodes}
	if only == "" {
		r.Missing = action.Departed(c.members, c.nodes)
	}
	if len(c.members.Members) == 0 { // it is stock NSQ
		r.Lookupds = fleet.At(s.address)
	}
	for _, m := range c.members.Members {
		daemon := []fleet.Node{{Name: m.HTTPAddress(), Address: m.HTTPAddress()}}
		if m.Self { // it may be the only one to which the caller is local
			daemon[0].Address = s.address
			r.Entries = daemon
		}
		if m.Role == "nsqlookupd" && m.State == "alive" && (m.Self || r.Lookupds == nil) {
			r.Lookupds = daemon // it tells the others
		}
	}
	return r, err
}

// carryOut plans a request, asks if it is risky, and makes the change. It asks again
// whenever the cluster has changed meanwhile.
func (s *session) carryOut(ctx context.Context, request action.Request) (action.Plan, action.Result, error) {
	cluster := s.actions()
	request.Arrivals = s.yes // nobody will look at the counts in time
	plan, err := cluster.Plan(ctx, request)
	if errors.Is(err, action.ErrNeedsNode) {
		err = usagef("%w; choose it with --node", err)
	}
	for err == nil {
		if err = plan.Obstacle(); err != nil {
			break
		}
		if plan.Risky {
			s.showPlan(plan)
		}
		s.warn(plan.Warnings)
		if plan.Risky {
			if err = s.confirm(ctx, "%s", plan.Summary); err != nil {
				break
			}
		}
		var result action.Result
		stop := s.progress(ctx, saying("waiting for the nodes"))
		if plan.Risky && !s.yes {
			result, err = cluster.Apply(ctx, plan)
		} else {
			result = cluster.Run(ctx, plan)
		}
		stop()
		outdated, ok := errors.AsType[*action.Outdated](err)
		if !ok {
			return plan, result, err
		}
		s.notef("Nothing was done yet: %v", outdated)
		plan, err = outdated.Plan, nil
	}
	return plan, action.Result{}, err
}

// showPlan writes a plan's rows to standard error, as part of a question or, with --yes, of a log.
func (s *session) showPlan(plan action.Plan) {
	p := newPage(s.diag)
	if !plan.Verb.OnPolicy() {
		p.table("NODE", "STATE", "LOSES", "DETAIL")
		for _, step := range plan.Steps {
			p.row(step.Node, string(step.Status), when(step.Status == action.Ready && !step.Lookupd, number(step.Loses)), step.Detail)
		}
	}
	for _, edit := range plan.Edits {
		p.sayf("It %s.", edit)
	}
	_ = p.w.Flush() // as with every other note
}

// act carries out a request, and shows what each daemon did.
func (s *session) act(ctx context.Context, request action.Request) error {
	plan, result, err := s.carryOut(ctx, request)
	if err != nil {
		return err
	}
	err = show(s, struct {
		To       string           `json:"to,omitempty"`
		Complete bool             `json:"complete"`
		Nodes    []action.Outcome `json:"nodes"`
		Edits    []action.Edit    `json:"edits,omitempty"`
	}{plan.Position, len(result.Failures()) == 0, result.Outcomes, result.Edits}, func(p *page) {
		drawResult(p, result)
		for _, edit := range result.Edits {
			p.gap()
			p.sayf("This also %s.", edit)
		}
	})
	if err = cmp.Or(err, s.judgeResult(result)); err != nil {
		return err
	}
	var found int64
	for _, o := range result.Outcomes {
		if o.Effect != nil && o.Effect.Redriven != nil {
			found += o.Effect.Redriven.Redriven + o.Effect.Discarded
		}
	}
	if request.Limit == 0 && found < int64(len(request.IDs)) {
		return fmt.Errorf("found %d of the %s named", found, count(len(request.IDs), "dead letter"))
	}
	return nil
}

func drawResult(p *page, result action.Result) {
	p.table("NODE", "RESULT", "DETAIL")
	for _, o := range result.Outcomes {
		p.row(o.Node, string(o.Status), cmp.Or(o.Detail, o.Error))
	}
}

// judgeResult is judge for an action. Nodes that lack its target count for nothing.
func (s *session) judgeResult(result action.Result) error {
	s.warn(result.Warnings)
	concerned := slices.DeleteFunc(slices.Clone(result.Outcomes), func(o action.Outcome) bool { return o.Status == action.Absent })
	if err := s.judge(len(concerned), result.Failures()); err != nil || result.Unwritten == nil {
		return err
	}
	return partialError{fmt.Errorf("the result is partial: %w", result.Unwritten)}
}
