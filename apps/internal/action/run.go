package action

import (
	"context"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// An Effect is a node's own account of what it did.
type Effect struct {
	*fleet.Sought
	*fleet.Redriven
	*fleet.Dropped
	*fleet.Tally
}

// An Outcome is what an action did on one daemon.
type Outcome struct {
	Node   string  `json:"node"`
	Status Status  `json:"status"`
	Detail string  `json:"detail,omitempty"`
	Error  string  `json:"error,omitempty"` // if it is missing, or failed
	Effect *Effect `json:"result,omitempty"`
	Err    error   `json:"-"`
}

// A Result has an outcome for each step of a plan.
type Result struct {
	Outcomes []Outcome `json:"results"`
	Warnings []string  `json:"warnings,omitempty"`
	// Edits are the plan's that some daemon took, and Receipt says who saved the last.
	Edits   []Edit        `json:"edits,omitempty"`
	Receipt fleet.Receipt `json:"-"`
	// Unwritten says why an edit that goes with another action failed. It is among the Warnings.
	Unwritten error `json:"-"`
}

// Changed reports whether anything was done.
func (r Result) Changed() bool { return len(r.Edits) > 0 || r.has(Done) }

func (r Result) has(s Status) bool {
	return slices.ContainsFunc(r.Outcomes, func(o Outcome) bool { return o.Status == s })
}

// Failures returns the daemons that are missing, or failed.
func (r Result) Failures() (failures fleet.Failures) {
	for _, o := range r.Outcomes {
		if o.Error != "" {
			failures = append(failures, fleet.Failure{Node: fleet.Node{Name: o.Node}, Err: o.Err})
		}
	}
	return failures
}

// A runner carries out one plan.
type runner struct {
	Cluster
	Plan
	result Result
	// unsaved says, by node, why it lacks one of the plan's edits.
	unsaved map[string]error
}

// Run carries out a plan that was just made, without another look. Once it has begun,
// the end of ctx does not stop it halfway.
func (c Cluster) Run(ctx context.Context, p Plan) Result {
	ctx = context.WithoutCancel(ctx)
	r := &runner{Cluster: c, Plan: p, result: Result{Outcomes: []Outcome{}}, unsaved: make(map[string]error)}
	if p.Verb.OnPolicy() {
		r.runPolicy(ctx)
		return r.result
	}
	if p.Verb != Delete {
		r.writeEdits(ctx)
	}
	// The lookupds come first, so that no consumer finds a deleted topic's nodes again.
	for _, lookupds := range []bool{true, false} {
		r.runSteps(ctx, slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return s.Lookupd != lookupds }))
	}
	if p.Verb == Delete && !r.result.has(Failed) { // a pause stays for what is left
		r.writeEdits(ctx)
	}
	return r.result
}

func (r *runner) runSteps(ctx context.Context, steps []Step) {
	daemons := make([]fleet.Node, len(steps))
	for i, s := range steps {
		daemons[i].Name = s.Node
	}
	for _, done := range fleet.Each(ctx, daemons, func(ctx context.Context, n fleet.Node) (Outcome, error) {
		s := stepOf(steps, n.Name)
		if !s.ready() {
			return r.skip(s), s.err
		}
		o, err := procedureOf(r.Verb).do(ctx, r, s)
		if err != nil {
			return Outcome{}, err
		}
		return o, s.err // a step may be ready for only a part of its work
	}) {
		r.record(done.Node.Name, done.Value, done.Err)
	}
}

// skip returns the outcome of a step that has nothing to run.
func (r *runner) skip(s Step) Outcome {
	o := Outcome{Status: s.Status, Detail: s.Detail}
	switch {
	case s.missing() && s.gossips && len(r.result.Edits) > 0:
		o.Detail = "It gets the change when it is back."
	case s.err != nil:
		o.Detail = ""
	case s.Status == Unchanged && (r.Verb == Redrive || r.Verb == Discard):
		o.Effect = &Effect{Redriven: new(fleet.Redriven)}
	}
	return o
}

func (r *runner) record(node string, o Outcome, err error) {
	if o.Node, o.Err = node, err; err != nil {
		switch o.Status, o.Effect = statusOf(err), nil; {
		case o.Status == Absent:
			o.Detail = ""
		case o.Status == Missing && stepOf(r.Steps, node).ready():
			o.Status, o.Detail = Failed, "It gave no answer, so it may or may not have been done."
			fallthrough
		default:
			o.Error = err.Error()
		}
	}
	r.result.Outcomes = append(r.result.Outcomes, o)
}

// done returns the outcome of a request that may have found nothing to change.
func done(changed bool, detail string, e Effect) Outcome {
	if !changed {
		return Outcome{Status: Unchanged, Effect: &e}
	}
	return Outcome{Status: Done, Detail: detail, Effect: &e}
}

// patient returns the client for work that grows with a backlog.
func (c Cluster) patient() *fleet.Client { return c.Client.WithTimeout(c.WorkTimeout) }
