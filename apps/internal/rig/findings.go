package rig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// An Operator looks at one cluster with both nsqctl doctor and nsqadmin's overview.
type Operator struct {
	Admin *Daemon
	flags []string // of doctor
}

// NewOperator starts an nsqadmin on a daemon's cluster. Both tools get the flags.
func NewOperator(t testing.TB, d *Daemon, flags ...string) Operator {
	t.Helper()
	admin := Millrace.Admin(t, append([]string{
		"--lookupd-http-address=" + d.HTTP, "--poll-interval=250ms", "--http-client-connect-timeout=30s", "--http-client-request-timeout=30s",
	}, flags...)...)
	return Operator{admin, append([]string{"doctor", "--json", "--timeout=30s", "--address=" + d.HTTP}, flags...)}
}

// Doctor returns the findings of a new nsqctl, as sorted lines of "problem" or
// "note", the kind, the subject and the detail.
func (o Operator) Doctor(t testing.TB) (lines []string) {
	t.Helper()
	for _, f := range ParseObject(t, Millrace.Run(t, "nsqctl", o.flags...).Stdout).List("findings") {
		lines = append(lines, strings.Join([]string{f.Text("severity"), f.Text("check"), f.Text("subject"), f.Text("detail")}, " "))
	}
	slices.Sort(lines)
	return lines
}

// Overview is Doctor for nsqadmin.
func (o Operator) Overview(t testing.TB) (lines []string) {
	t.Helper()
	for _, f := range o.Admin.Get(t, "/api/live").JSON().List("problems") {
		severity, target := "problem", strings.TrimSuffix(f.Text("topic")+"/"+f.Text("channel"), "/")
		if f.Text("severity") == "notice" {
			severity = "note"
		}
		subject := cmp.Or(f.Text("node"), f.Text("lookupd"), f.Text("volume"), target, "cluster")
		lines = append(lines, strings.Join([]string{severity, f.Text("kind"), subject, f.Text("detail")}, " "))
	}
	slices.Sort(lines)
	return lines
}

// Await waits until both tools have a line that starts with each of the texts.
func (o Operator) Await(t testing.TB, want ...string) {
	t.Helper()
	o.await(t, func(lines []string) error { return lacks(lines, want) })
}

// AwaitOnly is Await, and also waits until they have no other problem.
func (o Operator) AwaitOnly(t testing.TB, want ...string) {
	t.Helper()
	o.await(t, func(lines []string) error {
		for _, line := range lines {
			if strings.HasPrefix(line, "problem") && !slices.ContainsFunc(want, func(w string) bool { return strings.HasPrefix(line, w) }) {
				return fmt.Errorf("has %q", line)
			}
		}
		return lacks(lines, want)
	})
}

func (o Operator) await(t testing.TB, check func(lines []string) error) {
	t.Helper()
	for _, tool := range []struct {
		name string
		look func(testing.TB) []string
	}{{"the overview", o.Overview}, {"doctor", o.Doctor}} {
		Eventually(t, func() error {
			lines := tool.look(t)
			if err := check(lines); err != nil {
				return fmt.Errorf("%s %w among:\n%s", tool.name, err, strings.Join(lines, "\n"))
			}
			return nil
		})
	}
}

func lacks(lines, want []string) error {
	for _, w := range want {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, w) }) {
			return fmt.Errorf("lacks %q", w)
		}
	}
	return nil
}
