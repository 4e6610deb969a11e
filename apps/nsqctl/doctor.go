package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
)

var doctorCommand = command{
	name:    "doctor",
	summary: "say what is wrong with the cluster, why, and what to do",
	help: `Checks the nodes, the gossip, the volumes and every channel, by the same rules as
nsqadmin's overview. A problem makes the exit status 1; a note, such as waiting
dead letters, does not.`,
	define: func(f *flag.FlagSet) body {
		limits := diagnosis.DefaultLimits()
		tool.DurationVar(f, &limits.StuckAfter, "stuck-after", limits.StuckAfter, "time after which a message that is due and unfinished is a problem")
		return func(ctx context.Context, s *session, _ []string) error { return doctor(ctx, s, limits) }
	},
}

type finding struct {
	Severity string `json:"severity"` // problem or note
	Check    string `json:"check"`    // a stable word, for scripts
	Subject  string `json:"subject"`  // a daemon, a volume, TOPIC, TOPIC/CHANNEL or "cluster"
	Detail   string `json:"detail"`
	Advice   string `json:"advice,omitempty"`
}

// surveyCluster asks every daemon of a cluster how it is.
func (s *session) surveyCluster(ctx context.Context, c cluster) fleet.Survey {
	return s.client.Survey(ctx, fleet.Seeds{Lookupds: []string{s.address}}, fleet.Cluster{Nodes: c.nodes})
}

func doctor(ctx context.Context, s *session, limits diagnosis.Limits) error {
	if err := tool.Positive("stuck-after", limits.StuckAfter); err != nil {
		return usageError{err}
	}
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	survey := s.surveyCluster(ctx, c)
	found := diagnosis.Diagnose(survey, diagnosis.History{}, limits)
	problems, findings := len(found.Problems()), []finding{}
	for _, f := range found {
		findings = append(findings, finding{cmp.Or(when(f.IsProblem(), "problem"), "note"), f.Kind, f.Subject(), f.Detail, f.Advice})
	}
	err = show(s, struct {
		Healthy  bool      `json:"healthy"`
		Findings []finding `json:"findings"`
	}{problems == 0, findings}, func(p *page) {
		if len(findings) > 0 {
			p.table("SEVERITY", "CHECK", "SUBJECT", "DETAIL")
			for _, f := range findings {
				p.row(f.Severity, f.Check, f.Subject, strings.TrimSpace(f.Detail+" "+f.Advice))
			}
			p.gap()
		}
		p.sayf("Checked %s and %s: %s.", count(len(survey.Stats), "node"), count(len(fleet.Sum(survey.Stats).Topics), "topic"), count(problems, "problem"))
	})
	if err == nil && problems > 0 {
		return fmt.Errorf("found %s", count(problems, "problem"))
	}
	return err
}
