// Package config reads a daemon's settings from its command line and its TOML
// file, by NSQ's rules: a flag beats the file, which beats the default, and a
// key is its flag's name with _ for -, unless the setting says otherwise.
//
// Every error is one line. One about the file names the file, line and key.
package config

import (
	"flag"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/millrace/millrace/pkg/policy"
)

// A Set is a program's settings. Each method that defines one takes a pointer
// to a variable that already holds the default.
type Set struct {
	flags    *flag.FlagSet
	settings []*Setting
	policies *[]policy.Policy // nil if the file may hold none
	path     string
	warnings []string
}

// A Setting is one flag and its key.
type Setting struct {
	Flag string
	Key  string // in the file; empty if the setting is only a flag

	value flag.Value
	line  int // of the file, if the value came from there
}

// New returns a set that holds only --config.
func New(program string) *Set {
	s := &Set{flags: flag.NewFlagSet(program, flag.ContinueOnError)}
	s.flags.SetOutput(io.Discard)
	s.String(&s.path, "config", "`path` of a TOML config file").Key = ""
	return s
}

// Var defines a setting of any type. A word in backquotes in usage names the
// value in the help.
func (s *Set) Var(v flag.Value, name, usage string) *Setting {
	s.flags.Var(v, name, usage)
	setting := &Setting{Flag: name, Key: strings.ReplaceAll(name, "-", "_"), value: v}
	s.settings = append(s.settings, setting)
	return setting
}

// Policies lets the file hold [[policy]] tables.
func (s *Set) Policies(p *[]policy.Policy) { s.policies = p }

// Settings lists the settings in the order of their definition.
func (s *Set) Settings() []*Setting { return s.settings }

// Warnings describes what was ignored in the command line and the file.
func (s *Set) Warnings() []string { return s.warnings }

// ParseFlags reads the command line. If that asks for help, the error is
// [flag.ErrHelp].
func (s *Set) ParseFlags(args []string) error {
	if err := s.flags.Parse(args); err != nil {
		return s.reword(err)
	}
	if rest := s.flags.Args(); len(rest) > 0 {
		s.warnings = append(s.warnings, fmt.Sprintf(
			"ignoring the command line from %q on, which is not a flag (a boolean takes its value with =, as in --flag=false)", rest[0]))
	}
	return nil
}

// reword adds a suggestion to the flag package's error for an unknown flag.
func (s *Set) reword(err error) error {
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !unknown {
		return err
	}
	var names []string
	for _, setting := range s.settings {
		names = append(names, setting.Flag)
	}
	return fmt.Errorf("unknown flag %q; the nearest is --%s, and --help lists them all", "--"+name, nearest(name, names))
}

// WriteHelp describes every flag.
func (s *Set) WriteHelp(w io.Writer) {
	fmt.Fprintf(w, "Usage of %s:\n", s.flags.Name())
	s.flags.VisitAll(func(f *flag.Flag) {
		placeholder, usage := flag.UnquoteUsage(f)
		if v, ok := f.Value.(interface{ kind() string }); ok && placeholder == "value" {
			placeholder = v.kind()
		}
		switch f.DefValue {
		case "", "0", "0s", "false":
		default:
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(w, "  %s\n    \t%s\n", strings.TrimSpace("--"+f.Name+" "+placeholder), usage)
	})
}

var flagMention = regexp.MustCompile(`--([a-z0-9-]+)`)

// Locate adds the file, line and key to an error that mentions a --flag whose
// value came from the file. So a daemon can check its options knowing nothing
// of files.
func (s *Set) Locate(err error) error {
	for _, mention := range flagMention.FindAllStringSubmatch(err.Error(), -1) {
		for _, setting := range s.settings {
			if setting.Flag == mention[1] && setting.line > 0 {
				return fmt.Errorf("%s: %s: %w", s.place(setting.line), setting.Key, err)
			}
		}
	}
	return err
}

// nearest returns the candidate that takes the fewest edits to reach from name.
func nearest(name string, candidates []string) string {
	const longest = 100 // of a name worth comparing
	name = strings.ToLower(name[:min(len(name), longest)])
	best, least := "", 0
	for _, c := range candidates {
		if d := editDistance(name, c); best == "" || d < least {
			best, least = c, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
