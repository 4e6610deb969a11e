// Package diagnosis says what is wrong with a cluster, why, and what to do. It
// does no I/O and reads no clock.
//
// Invariants: nsqctl and nsqadmin have no rules of their own, so they agree on
// all that one survey shows; and what a node does not report, as stock and older
// ones may not, is never taken for a fault.
package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// Limits say when a figure is a problem.
type Limits struct {
	StuckAfter time.Duration
	LowDisk    int64
}

// DefaultLimits returns those that apply unless a flag sets others.
func DefaultLimits() Limits { return Limits{StuckAfter: 5 * time.Minute, LowDisk: 256 << 20} }

// History is what only a series of surveys can show. The zero value is none.
type History struct {
	// FullIn has, by node, when its own data will fill its disk.
	FullIn map[string]time.Duration
	// Channels is for the nodes that do not report a channel's progress.
	Channels map[fleet.Target]Activity
}

// Activity is what a channel has been seen to do.
type Activity struct {
	Stalled  time.Duration // for which it has had messages due, and finished none
	Consumed bool          // it has finished one lately
}

// A Severity says how soon somebody should look.
type Severity string

// The severities. A notice may be just as its operator wants it.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
	Notice   Severity = "notice"
)

// Severities lists them, worst first.
var Severities = []Severity{Critical, Warning, Notice}

// A Place is where a finding is: a node, a lookupd, a volume, a topic or a
// channel. The zero value is the whole cluster.
type Place struct {
	Node    string `json:"node,omitempty"`
	Lookupd string `json:"lookupd,omitempty"`
	Volume  string `json:"volume,omitempty"`
	Topic   string `json:"topic,omitempty"`
	Channel string `json:"channel,omitempty"`
}

// Subject names the place.
func (p Place) Subject() string {
	return cmp.Or(p.Node, p.Lookupd, p.Volume, fleet.Target{Topic: p.Topic, Channel: p.Channel}.String(), "cluster")
}

// A Finding is something that an operator should know.
type Finding struct {
	Kind     string   `json:"kind"` // a stable word, for scripts
	Severity Severity `json:"severity"`
	Title    string   `json:"title"`
	Detail   string   `json:"detail"`
	Advice   string   `json:"advice,omitempty"`
	Place
}

// IsProblem reports whether f keeps the cluster from being called healthy.
func (f Finding) IsProblem() bool { return f.Severity != Notice }

// Findings are sorted, the worst first.
type Findings []Finding

// Problems returns those that are more than a notice.
func (fs Findings) Problems() Findings {
	return slices.DeleteFunc(slices.Clone(fs), func(f Finding) bool { return !f.IsProblem() })
}

// ProblemAt returns the worst problem of a place, or else the zero Finding.
func (fs Findings) ProblemAt(p Place) Finding {
	if i := slices.IndexFunc(fs, func(f Finding) bool { return f.Place == p && f.IsProblem() }); i >= 0 {
		return fs[i]
	}
	return Finding{}
}

// An exam is one call of Diagnose.
type exam struct {
	fleet.Survey
	Limits
	history History
	found   Findings
}

// Diagnose returns all that a survey shows. The result is never nil.
func Diagnose(s fleet.Survey, history History, limits Limits) Findings {
	e := &exam{Survey: s, Limits: limits, history: history, found: Findings{}}
	e.checkNodes()
	e.checkGossip()
	e.checkVolumes()
	e.checkTopics()
	slices.SortStableFunc(e.found, func(a, b Finding) int {
		return cmp.Compare(slices.Index(Severities, a.Severity), slices.Index(Severities, b.Severity))
	})
	return e.found
}

// add makes a finding of a cause, with a detail.
func (e *exam) add(severity Severity, c cause, at Place, format string, args ...any) {
	e.found = append(e.found, Finding{
		Kind: c.kind, Severity: severity, Title: c.title, Detail: fmt.Sprintf(format, args...), Advice: c.adviceAt(at), Place: at,
	})
}
