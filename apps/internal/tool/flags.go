package tool

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/version"
)

// NewFlags returns a flag set that neither prints nor exits.
func NewFlags(name string) *flag.FlagSet {
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

// WriteFlags describes every flag.
func WriteFlags(w io.Writer, flags *flag.FlagSet) {
	flags.VisitAll(func(f *flag.Flag) {
		placeholder, usage := flag.UnquoteUsage(f)
		if _, ok := f.Value.(*duration); ok && placeholder == "value" {
			placeholder = "duration"
		}
		if !slices.Contains([]string{"", "0", "0s", "false"}, f.DefValue) {
			usage += fmt.Sprintf(" (default %q)", f.DefValue)
		}
		dashes := "--"[:min(2, len(f.Name))]
		fmt.Fprintf(w, "  %s\n    \t%s\n", strings.TrimSpace(dashes+f.Name+" "+placeholder), usage)
	})
}

// Given reports whether a flag was on the command line.
func Given(flags *flag.FlagSet, name string) (given bool) {
	flags.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

// A List is a repeatable flag. A value that is given twice counts once.
type List []string

func (l *List) String() string { return strings.Join(*l, ",") }

// Set adds a value.
func (l *List) Set(value string) error {
	if !slices.Contains(*l, value) {
		*l = append(*l, value)
	}
	return nil
}

// DurationVar is [flag.FlagSet.DurationVar] for durations that may have days.
func DurationVar(flags *flag.FlagSet, p *time.Duration, name string, fallback time.Duration, usage string) {
	*p = fallback
	flags.Var((*duration)(p), name, usage)
}

type duration time.Duration

func (d *duration) String() string { return time.Duration(*d).String() }

func (d *duration) Set(text string) error {
	parsed, err := policy.ParseDuration(text)
	*d = duration(parsed)
	return err
}

// Names checks that a flag has values, and that each is a topic or channel name.
func Names(flag string, names ...string) error {
	if cmp.Or(names...) == "" {
		return fmt.Errorf("--%s is required", flag)
	}
	for _, name := range names {
		if !protocol.ValidName(name) {
			return fmt.Errorf("--%s %.100q is not a name: use up to %d letters, digits, '.', '_' and '-', with or without #ephemeral",
				flag, name, protocol.MaxNameLength)
		}
	}
	return nil
}

// OneOf checks that exactly one of two repeatable flags was given.
func OneOf(aFlag string, a List, bFlag string, b List) error {
	switch {
	case len(a) == 0 && len(b) == 0:
		return fmt.Errorf("--%s or --%s is required", aFlag, bFlag)
	case len(a) > 0 && len(b) > 0:
		return fmt.Errorf("use --%s or --%s, not both", aFlag, bFlag)
	}
	return nil
}

type quantity interface{ ~int | ~int64 }

// Positive checks that a flag's value is above zero.
func Positive[N quantity](flag string, n N) error {
	if n <= 0 {
		return fmt.Errorf("--%s must be positive, not %v", flag, n)
	}
	return nil
}

// ZeroIfNegative replaces a negative value, which NSQ's tools accept, and warns.
func ZeroIfNegative[N quantity](log *slog.Logger, flag string, n *N) {
	if *n < 0 {
		log.Warn(fmt.Sprintf("--%s is %v: using 0", flag, *n))
		*n = 0
	}
}

// Timeouts limit a tool's HTTP requests.
type Timeouts struct{ Connect, Request time.Duration }

// TimeoutFlags defines the --http-client flags, given the default for a request.
func (p *Program) TimeoutFlags(request time.Duration) *Timeouts {
	t := new(Timeouts)
	DurationVar(p.Flags, &t.Connect, "http-client-connect-timeout", fleet.DefaultConnectTimeout, "limit on making an HTTP connection")
	DurationVar(p.Flags, &t.Request, "http-client-request-timeout", request, "limit on a whole HTTP request")
	return t
}

// Check says what is wrong with the flags, if anything.
func (t Timeouts) Check() error {
	return cmp.Or(Positive("http-client-connect-timeout", t.Connect), Positive("http-client-request-timeout", t.Request))
}

// Fleet returns a client for the daemons' HTTP routes.
func (p *Program) Fleet(t Timeouts) *fleet.Client {
	return fleet.New(fleet.Options{ConnectTimeout: t.Connect, RequestTimeout: t.Request, UserAgent: version.Tool(p.name)})
}
