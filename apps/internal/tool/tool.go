// Package tool is what NSQ's command-line tools share: the main function, and
// the flags and logic of consuming and publishing with go-nsq.
//
// The exit status is 0 after --help, --version or a clean stop, 2 for a command
// line that cannot be parsed, and 1 for any other failure. Only a tool's
// product goes to standard output.
package tool

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/millrace/millrace/apps/internal/logging"
	"github.com/millrace/millrace/pkg/loglevel"
	"github.com/millrace/millrace/pkg/version"
)

// A Program is a tool's command line. Define its flags, then call Main.
type Program struct {
	Flags *flag.FlagSet
	// Log is set by Main, before it runs the tool.
	Log *slog.Logger
	// RefuseArguments makes words after the flags an error, not a warning.
	RefuseArguments bool

	name, about string
	logLevel    string
	logPrefix   string
	showVersion bool
}

// New returns a program with --version. Its help begins with about.
func New(name, about string) *Program {
	p := &Program{Flags: NewFlags(name), name: name, about: about, logLevel: "info", logPrefix: "[" + name + "] "}
	p.Flags.BoolVar(&p.showVersion, "version", false, "print the version and exit")
	return p
}

// LogFlags defines --log-level and --log-prefix.
func (p *Program) LogFlags() {
	p.Flags.StringVar(&p.logLevel, "log-level", p.logLevel, "least severe `level` to log: debug, info, warn, error or fatal")
	p.Flags.StringVar(&p.logPrefix, "log-prefix", p.logPrefix, "`text` at the start of each log line")
}

// Main parses the command line, calls run with a [StopContext], and exits.
func (p *Program) Main(run func(context.Context) error) {
	os.Exit(p.run(StopContext(), os.Args[1:], os.Stdout, os.Stderr, run))
}

func (p *Program) run(ctx context.Context, args []string, stdout, stderr io.Writer, run func(context.Context) error) (status int) {
	switch err := p.Flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stderr, "Usage of %s:\n\n%s\n\nFlags:\n", p.name, p.about)
		WriteFlags(stderr, p.Flags)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "%s: %v (see --help)\n", p.name, err)
		return 2
	case p.showVersion:
		fmt.Fprintln(stdout, version.Tool(p.name))
		return 0
	}

	level, err := loglevel.Parse(p.logLevel)
	p.Log = logging.Text(stderr, p.logPrefix, level)
	switch rest := p.Flags.Args(); {
	case err != nil:
		err = fmt.Errorf("--log-level: %w", err)
	case len(rest) > 0 && p.RefuseArguments:
		err = fmt.Errorf("unexpected arguments %q", rest)
	case len(rest) > 0:
		p.Log.Warn(fmt.Sprintf("ignoring %q and all that follows it, since it is not a flag", rest[0]))
	}
	if err == nil {
		err = run(ctx)
	}
	if err != nil {
		p.Log.Log(ctx, loglevel.Fatal, err.Error())
		return 1
	}
	return 0
}

// StopContext returns a context that ends on SIGINT or SIGTERM. A second signal
// ends the process.
func StopContext() context.Context {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore)
	return ctx
}

// Sleep waits for d, and reports whether ctx has lasted that long.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
