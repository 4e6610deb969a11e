package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/config"
	"github.com/millrace/millrace/apps/internal/fleet"
)

// definePolicy adds export, diff and apply to the verbs of runPolicy.
func definePolicy(f *flag.FlagSet) body {
	prune := f.Bool("prune", false, "with apply, also delete the policies that FILE does not have")
	return func(ctx context.Context, s *session, args []string) error {
		var verb string
		if len(args) > 0 {
			verb = args[0]
		}
		switch {
		case *prune && verb != "apply":
			return usagef("--prune is for apply")
		case verb == "export" && len(args) == 1:
			return exportPolicies(ctx, s)
		case verb == "diff" && len(args) == 2:
			return diffPolicies(ctx, s, args[1])
		case verb == "apply" && len(args) == 2:
			return applyPolicies(ctx, s, args[1], *prune)
		case verb == "export", verb == "diff", verb == "apply":
			return usagef("expected export with nothing more, or diff or apply with one FILE")
		}
		return runPolicy(ctx, s, args)
	}
}

func exportPolicies(ctx context.Context, s *session) error {
	known, _, err := s.policies(ctx, fleet.Target{})
	if err != nil {
		return err
	}
	policies, paused := action.SplitPauses(known.Policies)
	text, err := config.FormatPolicies(policies)
	if err != nil {
		return err
	}
	for _, t := range paused {
		s.notef("the pause of %s is left out", t)
	}
	if len(known.Policies) == 0 {
		s.notef("the cluster has no policies, apart from any in its nodes' config files")
	}
	return show(s, policies, func(p *page) {
		for line := range strings.Lines(text) {
			p.sayf("%s", strings.TrimSuffix(line, "\n"))
		}
	})
}

func diffPolicies(ctx context.Context, s *session, path string) error {
	policies, err := config.ReadPolicies(path)
	if err != nil {
		return err
	}
	plan, err := s.actions().Plan(ctx, action.Request{Verb: action.ApplyPolicies, Policies: policies, Prune: true})
	if err != nil {
		return err
	}
	s.warn(plan.Warnings)
	unknown := plan.Failures()
	err = show(s, struct {
		Complete bool          `json:"complete"`
		Edits    []action.Edit `json:"edits"`
	}{len(unknown) == 0, append([]action.Edit{}, plan.Edits...)}, func(p *page) {
		for _, edit := range plan.Edits {
			p.sayf("The file %s%s.", edit, when(edit.Deletes, ", with --prune"))
		}
	})
	verdict := s.judge(len(plan.Steps), unknown)
	if len(plan.Edits) > 0 {
		verdict = fmt.Errorf("the cluster's policies differ from %s", path)
	}
	return cmp.Or(err, verdict)
}

func applyPolicies(ctx context.Context, s *session, path string, prune bool) error {
	policies, err := config.ReadPolicies(path)
	if err != nil {
		return err
	}
	if prune && len(policies) == 0 {
		return fmt.Errorf("%s has no policies, so --prune would delete them all; if that is meant, use 'nsqctl policy delete' on each", path)
	}
	_, result, err := s.carryOut(ctx, action.Request{Verb: action.ApplyPolicies, Policies: policies, Prune: prune})
	if err != nil {
		return err
	}
	err = show(s, struct {
		Complete bool             `json:"complete"`
		Nodes    []action.Outcome `json:"nodes"`
		Edits    []action.Edit    `json:"edits"`
	}{len(result.Failures()) == 0, result.Outcomes, append([]action.Edit{}, result.Edits...)}, func(p *page) { drawResult(p, result) })
	return cmp.Or(err, s.judgeResult(result))
}
