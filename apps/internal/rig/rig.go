// Package rig drives built programs from tests, as their users would.
//
// A package that uses it calls [Main] from its TestMain. A test then reads:
//
//	node := rig.Millrace.NSQD(t, "--msg-timeout=1s")
//	node.Publish(t, "orders", "a", "b")
//	c := node.Subscribe(t, "orders", "billing", 1)
//	c.Fin(c.Message())
//	node.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 0, "in_flight_count": 1})
//
// Invariants: a helper that cannot do its job fails the test, so call helpers
// from the test's goroutine; no wait is longer than [Patience]; everything
// listens on loopback and ends with the test; and a failed test shows the log
// of every daemon that it used.
//
// The wire formats are written out again here, not imported, so that a mistake
// in the daemons is not repeated in what checks them.
package rig

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"sync/atomic"
	"testing"
	"time"
)

// Patience limits every wait. It is generous because it decides only how soon a
// broken test gives up, on however slow a machine.
const Patience = 30 * time.Second

const (
	// maxPollPause is the longest pause between two looks at a condition.
	maxPollPause = 50 * time.Millisecond

	// parallelism replaces the default of -parallel, the number of CPUs:
	// these tests mostly wait.
	parallelism = "8"
)

// scratch holds built programs and the data of shared daemons, until Main ends.
var scratch string

// Main runs a package's tests, then stops the shared daemons and exits.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", parallelism) // the command line is parsed later, and wins
	var err error
	if scratch, err = os.MkdirTemp("", "rig"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := stopShared(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.RemoveAll(scratch)
	os.Exit(code)
}

// Eventually calls check until it returns nil. After [Patience] it fails the
// test with the last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, maxPollPause) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after %v: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Until is [Eventually] for a condition that has nothing to report.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("waiting until %s", what)
		}
		return nil
	})
}

// Must fails the test unless err is nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var (
	names   atomic.Int64
	notName = regexp.MustCompile(`[^a-zA-Z0-9]+`)
)

// Name returns a topic or channel name that recalls the test, that no other
// call returns, and that leaves room for a suffix such as "#ephemeral".
func Name(t testing.TB) string {
	return fmt.Sprintf("%.32s-%04d", notName.ReplaceAllString(t.Name(), "_"), names.Add(1))
}

// Bodies returns n different message bodies, in sorted order.
func Bodies(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("message-%08d", i)
	}
	return bodies
}
