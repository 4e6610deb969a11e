//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/bench/chaos/internal/history"
)

// maxExamples is how many violations of one kind a report spells out.
const maxExamples = 3

// report checks the history of a run that ended with err, prints the verdict,
// and returns whether it is a pass.
func (t *trial) report(err error) bool {
	h := t.recorder.History()
	h.Replicated, h.OneHome = t.variant.replicated, t.variant.oneHome
	violations := h.Check()
	var problems []string
	if err != nil {
		problems = append(problems, err.Error())
		// The queues never emptied, so what is missing may still be in them.
		violations = slices.DeleteFunc(violations, func(v history.Violation) bool {
			return v.Kind == history.Lost || v.Kind == history.TornBatch || v.Kind == history.FalseDepth
		})
	}
	if !t.stock && requeuesUnseen(h) {
		problems = append(problems, "no requeued message was ever seen deferred")
	}
	if h.OneHome && len(h.Confirmations) == 0 {
		problems = append(problems, "no finish was ever confirmed")
	}
	counts := map[history.Kind]int{}
	for _, v := range violations {
		if counts[v.Kind]++; counts[v.Kind] <= maxExamples {
			problems = append(problems, v.String())
		}
	}
	if len(problems) == 0 {
		t.log.Printf("seed %d (%s): ok: %s", t.seed, t.variant.name, t.summary(h))
		return true
	}
	problems = append(problems, fmt.Sprint("violations: ", counts))
	if dir, err := t.keepEvidence(h); err != nil {
		problems = append(problems, "the evidence was not kept: "+err.Error())
	} else {
		problems = append(problems, "history and logs: "+dir)
	}
	t.log.Printf("seed %d (%s): FAIL: %s\n    %s", t.seed, t.variant.name, t.summary(h), strings.Join(problems, "\n    "))
	return false
}

// requeuesUnseen reports whether many requeues were long enough to be seen
// deferred, and none was. The checker binds a node only to those that are.
func requeuesUnseen(h *history.History) bool {
	const many = 100
	long := 0
	for _, d := range h.Deliveries {
		if !d.Finished && d.Delay > 2*watchInterval {
			long++
		}
	}
	return long >= many && !slices.ContainsFunc(h.Deferrals, func(f history.Deferral) bool { return f.Attempts > 0 })
}

func (t *trial) summary(h *history.History) string {
	outcomes := map[history.Outcome]int{}
	for _, m := range h.Messages {
		outcomes[m.Outcome]++
	}
	confirmed := 0
	for _, c := range h.Confirmations {
		confirmed += len(c.Numbers)
	}
	var injected []string
	for _, f := range faults {
		if n := t.injected[f.name]; n > 0 {
			injected = append(injected, fmt.Sprintf("%s ×%d", f.name, n))
		}
	}
	return fmt.Sprintf("%v; %d acknowledged, %d refused, %d unanswered, %d withheld; %d deliveries, %d confirmed, %d seen deferred, %d depths checked; %s",
		t.recorder.Now().Round(time.Second),
		outcomes[history.Acked], outcomes[history.Refused], outcomes[history.Unknown], outcomes[history.Withheld],
		len(h.Deliveries), confirmed, len(h.Deferrals), len(h.Counts), strings.Join(injected, ", "))
}

func (t *trial) keepEvidence(h *history.History) (string, error) {
	dir, err := os.MkdirTemp(t.evidence, fmt.Sprintf("millrace-seed-%d-", t.seed))
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(h)
	if err != nil {
		return "", err
	}
	err = os.WriteFile(filepath.Join(dir, "history.json"), text, 0o600)
	for _, d := range t.daemons() {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, d.Name()+".log"), []byte(d.Log()), 0o600))
	}
	return dir, err
}
