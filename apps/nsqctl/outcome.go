package main

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// An outcome is the JSON form of a result for each node.
type outcome[T any] struct {
	Complete bool             `json:"complete"`
	Nodes    []nodeOutcome[T] `json:"nodes"`
}

type nodeOutcome[T any] struct {
	Node   string `json:"node"`
	Result *T     `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
}

func outcomeOf[T any](results fleet.Results[T]) outcome[T] {
	o := outcome[T]{Complete: true, Nodes: []nodeOutcome[T]{}}
	for _, r := range results {
		n := nodeOutcome[T]{Node: r.Node.Name, Result: &r.Value}
		if r.Err != nil {
			o.Complete, n.Result, n.Error = false, nil, r.Err.Error()
		}
		o.Nodes = append(o.Nodes, n)
	}
	return o
}

// conclude shows a result for each node, and returns an error unless all of
// them succeeded. Draw is for the successes; the failures follow on stderr.
func conclude[T any](s *session, results fleet.Results[T], draw func(*page)) error {
	if err := show(s, outcomeOf(results), draw); err != nil {
		return err
	}
	return s.judge(len(results), results.Failures())
}

// judge reports the failures among so many nodes, and returns the verdict.
func (s *session) judge(nodes int, failures fleet.Failures) error {
	if len(failures) == 0 {
		return nil
	}
	var cause error
	for _, f := range failures {
		s.notef("%v", f)
		if errors.Is(f, fleet.ErrDenied) {
			cause = fleet.ErrDenied
		}
		s.adviseForgetting(f)
	}
	err := fmt.Errorf("%d of %s failed", len(failures), count(nodes, "node"))
	if cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	if len(failures) < nodes {
		return partialError{fmt.Errorf("the result is partial: %w", err)}
	}
	return err
}

// adviseForgetting says how to stop waiting for a node, if err is that the cluster misses one.
func (s *session) adviseForgetting(err error) {
	if f, ok := errors.AsType[fleet.Failure](err); ok && (errors.Is(f, fleet.ErrLost) || errors.Is(f, fleet.ErrStopped)) {
		s.notef("if it is gone for good, run: nsqctl forget %s", f.Node.Name)
	}
}

// mapResults converts the values of the results that have one.
func mapResults[A, B any](results fleet.Results[A], convert func(fleet.Node, A) B) fleet.Results[B] {
	converted := make(fleet.Results[B], len(results))
	for i, r := range results {
		if converted[i] = (fleet.Result[B]{Node: r.Node, Err: r.Err}); r.Err == nil {
			converted[i].Value = convert(r.Node, r.Value)
		}
	}
	return converted
}
