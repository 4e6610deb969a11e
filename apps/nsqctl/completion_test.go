package main

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/tool"
)

func TestCandidates(t *testing.T) {
	for line, want := range map[string]string{
		"doc":                       "doctor",
		"--address a:1 --yes doc":   "doctor",
		"help doc":                  "doctor",
		"completion ":               "bash fish zsh",
		"volume --address=a:1 ":     "list wait recover",
		"volume recover ":           "",
		"peek ":                     "",
		"peek --node ":              "",
		"peek --token-file ":        anyPath,
		"peek --token-file=/et":     anyPath,
		"verify /va":                anyPath,
		"export --to ":              anyPath,
		"status --dea":              "",
		"peek orders/billing --dea": "--dead",
		"policy apply --prune ":     anyPath,
		"policy d":                  "delete diff",
		"nonsense ":                 "",
	} {
		words := strings.Split(line, " ")
		if got := strings.Join(candidates(words[:len(words)-1], words[len(words)-1]), " "); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
}

func TestEveryCommandAndFlagCompletes(t *testing.T) {
	for _, c := range commands {
		if !slices.Contains(candidates(nil, ""), c.name) {
			t.Errorf("%s is not offered", c.name)
		}
		flags := tool.NewFlags(c.name)
		c.define(flags)
		flags.VisitAll(func(f *flag.Flag) {
			if !slices.Contains(candidates([]string{c.name}, "--"), "--"+f.Name) {
				t.Errorf("%s --%s is not offered", c.name, f.Name)
			}
		})
	}
}
