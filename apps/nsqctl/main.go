// Nsqctl operates a whole cluster, given the address of any one daemon, and the
// data directory of a stopped nsqd. It is described in docs/tools.md.
//
// Invariants: the status is 0 only if every node that mattered did its part;
// nothing is destroyed without a yes; standard output holds only the result; and
// no text from a daemon or a file reaches it, or standard error, unescaped.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/version"
)

// The exit statuses, other than 0.
const (
	statusFailed  = 1 // also: doctor or verify found something wrong
	statusUsage   = 2
	statusPartial = 3 // some nodes did their part, and others did not
)

// A command is one word of nsqctl.
type command struct {
	name, arguments string
	summary, help   string
	minArgs         int
	maxArgs         int
	offline         bool // it takes a directory, not a cluster
	// define adds the command's own flags, and returns its body.
	define func(*flag.FlagSet) body
}

type body func(ctx context.Context, s *session, args []string) error

// flagless is the define of a command that has no flags of its own.
func flagless(b body) func(*flag.FlagSet) body { return func(*flag.FlagSet) body { return b } }

var commands = []command{
	statusCommand, topicsCommand, doctorCommand, policyCommand, peekCommand, findMessagesCommand, seekCommand, redriveCommand, drainCommand,
	createCommand, deleteCommand, pauseCommand, unpauseCommand, emptyCommand, trimCommand, cancelCommand, pubCommand,
	volumeCommand, forgetCommand,
	inspectCommand, verifyCommand, salvageCommand, exportCommand,
}

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A partialError says what a result lacks.
type partialError struct{ error }

func main() {
	s := &session{in: os.Stdin, out: os.Stdout, diag: os.Stderr}
	os.Exit(s.report(s.run(tool.StopContext(), os.Args[1:])))
}

// report prints an error, and returns the exit status for it.
func (s *session) report(err error) (status int) {
	if err == nil {
		return 0
	}
	s.notef("nsqctl: %v", err)
	s.adviseForgetting(err)
	if errors.Is(err, fleet.ErrDenied) && s.tokenFile == "" && os.Getenv(tokenVariable) == "" {
		s.notef("nsqctl: give a token with --token-file or %s", tokenVariable)
	}
	if _, ok := errors.AsType[usageError](err); ok {
		s.notef("nsqctl: see '%s'", strings.TrimSpace("nsqctl help "+s.command))
		return statusUsage
	}
	if _, ok := errors.AsType[partialError](err); ok {
		return statusPartial
	}
	return statusFailed
}

func (s *session) run(ctx context.Context, args []string) error {
	common := tool.NewFlags("nsqctl")
	s.commonFlags(common)
	err := common.Parse(args)
	args = common.Args()
	wantsHelp := errors.Is(err, flag.ErrHelp)
	if len(args) > 0 && args[0] == "help" {
		wantsHelp, args = true, args[1:]
	}
	switch {
	case err != nil && !wantsHelp:
		return usageError{err}
	case s.showVersion:
		return s.printVersion()
	case len(args) == 0 && wantsHelp:
		writeOverview(s.out, common)
		return nil
	case len(args) == 0:
		writeOverview(s.diag, common)
		return usagef("name a command")
	case args[0] == "completion":
		return s.completion(args[1:], wantsHelp)
	}
	c, found := findCommand(args[0])
	if !found {
		return usagef("there is no command %q", args[0])
	}
	if wantsHelp {
		c.writeHelp(s.out)
		return nil
	}
	return s.runCommand(ctx, c, common, args[1:])
}

func (s *session) runCommand(ctx context.Context, c command, common *flag.FlagSet, args []string) error {
	s.command = c.name
	flags := tool.NewFlags(c.name)
	run := c.define(flags)
	common.VisitAll(func(f *flag.Flag) { flags.Var(f.Value, f.Name, f.Usage) })
	args, err := parseMixed(flags, args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		c.writeHelp(s.out)
		return nil
	case err != nil:
		return usageError{err}
	case s.showVersion:
		return s.printVersion()
	case len(args) < c.minArgs || len(args) > c.maxArgs:
		return usagef("usage: %s", c.usage())
	}
	if !c.offline {
		if err := s.connect(); err != nil {
			return err
		}
		defer s.client.Close()
	}
	return run(ctx, s, args)
}

func (s *session) printVersion() error {
	_, err := fmt.Fprintf(s.out, "%s (Millrace %s)\n", version.Tool("nsqctl"), version.Millrace)
	return err
}

// parseMixed parses flags wherever they stand before a "--", and returns the
// other words.
func parseMixed(flags *flag.FlagSet, args []string) (words []string, err error) {
	var literal []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, literal = args[:i], args[i+1:]
	}
	for {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		if flags.NArg() == 0 {
			return append(words, literal...), nil
		}
		words, args = append(words, flags.Arg(0)), flags.Args()[1:]
	}
}

func (c command) usage() string {
	return strings.TrimSpace("nsqctl " + c.name + " [flags] " + c.arguments)
}

func (c command) writeHelp(w io.Writer) {
	fmt.Fprintf(w, "Usage: %s\n\n%s\n\n", c.usage(), c.help)
	flags := tool.NewFlags(c.name)
	c.define(flags)
	var own strings.Builder
	if tool.WriteFlags(&own, flags); own.Len() > 0 {
		fmt.Fprintf(w, "Flags:\n%s\n", &own)
	}
	fmt.Fprintln(w, "'nsqctl help' lists the flags that all commands take.")
}

func writeOverview(w io.Writer, common *flag.FlagSet) {
	list := func(offline bool) (text string) {
		for _, c := range commands {
			if c.offline == offline {
				text += fmt.Sprintf("  %-9s%s\n", c.name, c.summary)
			}
		}
		return text
	}
	fmt.Fprintf(w, `Usage: nsqctl COMMAND [flags] [arguments]

For a cluster, given the --address of any nsqd or nsqlookupd in it:
%s
For the data directory of a stopped nsqd:
%s
'nsqctl help COMMAND' tells more. The exit status is 0 for success, 1 for
failure, 2 for a bad command line, and 3 if only some nodes did their part.
'nsqctl completion SHELL' prints a script for bash, zsh or fish.

Flags:
`, list(false), list(true))
	tool.WriteFlags(w, common)
}
