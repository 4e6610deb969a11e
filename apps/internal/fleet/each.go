package fleet

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// maxCalls bounds the requests that one [Each] has outstanding.
const maxCalls = 64

// A Result is one node's answer, or its failure.
type Result[T any] struct {
	Node  Node
	Value T
	Err   error
}

// Results has one entry for each node that was asked, in the same order.
type Results[T any] []Result[T]

// Each makes a call for every node, in parallel, and waits for all of them.
func Each[T any](ctx context.Context, nodes []Node, call func(context.Context, Node) (T, error)) Results[T] {
	results := make(Results[T], len(nodes))
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for i, node := range nodes {
		calls.Go(func() error {
			value, err := call(ctx, node)
			results[i] = Result[T]{node, value, err}
			return nil
		})
	}
	_ = calls.Wait() // the errors are in results
	return results
}

// OK returns the results that have no error.
func (rs Results[T]) OK() Results[T] {
	var ok Results[T]
	for _, r := range rs {
		if r.Err == nil {
			ok = append(ok, r)
		}
	}
	return ok
}

// Failures returns the errors.
func (rs Results[T]) Failures() Failures {
	var failures Failures
	for _, r := range rs {
		if r.Err != nil {
			failures = append(failures, Failure{r.Node, r.Err})
		}
	}
	return failures
}

// A Failure is a daemon that gave no good answer.
type Failure struct {
	Node Node
	Err  error
}

func (f Failure) Error() string { return fmt.Sprintf("%s: %v", f.Node.Name, f.Err) }
func (f Failure) Unwrap() error { return f.Err }

// Failures is what an answer lacks.
type Failures []Failure

// Err joins the failures, one a line. It is nil if there are none.
func (fs Failures) Err() error {
	errs := make([]error, len(fs))
	for i, f := range fs {
		errs[i] = f
	}
	return errors.Join(errs...)
}
