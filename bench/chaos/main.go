//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/ctxtime"
)

// settings are the flags, and what follows from them.
type settings struct {
	bin        string
	seed       uint64
	seeds      int
	parallel   int
	duration   time.Duration
	kills      int
	churn      time.Duration
	limits     bool
	stock      bool
	variant    *variant // for every seed; nil to take them in turn
	privileged bool
	verbose    bool
	evidence   string
	patience   time.Duration
	grace      time.Duration
	maxDelay   time.Duration

	dir    string // for all data; removed at exit
	powers powers
	log    *log.Logger
}

func parse(args []string, out io.Writer) (*settings, error) {
	s := &settings{log: log.New(out, "", 0)}
	f := flag.NewFlagSet("chaos", flag.ContinueOnError)
	f.SetOutput(out)
	f.StringVar(&s.bin, "bin", "build", "`folder` that holds nsqd and nsqlookupd")
	f.Uint64Var(&s.seed, "seed", 1, "the first seed")
	f.IntVar(&s.seeds, "seeds", 1, "how many consecutive seeds to run")
	f.IntVar(&s.parallel, "parallel", 5, "most seeds at a time")
	f.DurationVar(&s.duration, "duration", 2*time.Minute, "how long each seed injects faults; a partition needs 90s")
	f.IntVar(&s.kills, "kills", 0, "instead of mixed faults, SIGKILL a busy node this many times for each seed")
	f.DurationVar(&s.churn, "churn", 0, "instead of faults, churn connections and names for this long, and look for leaks")
	f.BoolVar(&s.limits, "limits", false, "instead of faults, push past the limits under a memory cap")
	f.BoolVar(&s.stock, "stock", false, "the programs are stock NSQ: use nothing that it lacks")
	f.Func("variant", "run every seed with the configuration of this `name`, not each in turn", s.chooseVariant)
	f.BoolVar(&s.privileged, "privileged", true, "use namespaces for partitions and a full disk, where permitted")
	f.BoolVar(&s.verbose, "v", false, "print each fault")
	f.StringVar(&s.evidence, "evidence", os.TempDir(), "`folder` for the history and logs of a failed seed")
	f.DurationVar(&s.patience, "patience", time.Minute, "longest wait for a daemon to start, stop or make progress")
	f.DurationVar(&s.grace, "grace", time.Second, "a requeue this long before a kill must survive it")
	f.DurationVar(&s.maxDelay, "max-delay", 6*time.Second, "longest delay of a publish or requeue")
	if err := f.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case f.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case s.seeds < 1 || s.parallel < 1 || s.duration <= 0 || s.patience <= 0 || s.maxDelay <= 0:
		return nil, errors.New("-seeds, -parallel, -duration, -patience and -max-delay must be positive")
	case s.kills < 0 || s.churn < 0 || s.grace < 0:
		return nil, errors.New("-kills, -churn and -grace must not be negative")
	case s.kills > 0 && s.churn > 0, s.limits && (s.kills > 0 || s.churn > 0):
		return nil, errors.New("give only one of -kills, -churn and -limits")
	case s.stock && (s.limits || s.churn > 0):
		return nil, errors.New("-churn and -limits need Millrace, not -stock")
	case s.stock && s.variant != nil:
		return nil, errors.New("-variant needs Millrace, not -stock")
	case s.stock:
		s.variant = &stockVariant
	}
	for _, program := range []string{"nsqd", "nsqlookupd"} {
		if _, err := os.Stat(filepath.Join(s.bin, program)); err != nil {
			return nil, fmt.Errorf("-bin: %w", err)
		}
	}
	return s, nil
}

func (s *settings) chooseVariant(name string) error {
	var names []string
	for _, v := range variants {
		if names = append(names, v.name); v.name == name {
			s.variant = &v
			return nil
		}
	}
	return fmt.Errorf("there are %s", strings.Join(names, ", "))
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stdout must not skip the cleanup
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "chaos:", err)
	}
	os.Exit(1)
}

func run(ctx context.Context, args []string, out io.Writer) error {
	s, err := parse(args, out)
	if err != nil {
		return err
	}
	if s.dir = os.Getenv(sandboxVariable); s.dir == "" {
		if s.dir, err = os.MkdirTemp("", "millrace-chaos-"); err != nil {
			return err
		}
	}
	defer os.RemoveAll(s.dir)

	switch {
	case s.limits:
		return pushLimits(ctx, s)
	case s.churn > 0:
		return churn(ctx, s)
	case s.kills > 0:
		return runSeeds(ctx, s)
	case !s.privileged:
		s.powers = denied(errors.New("-privileged=false"))
	case os.Getenv(sandboxVariable) != "":
		if s.powers, err = probePowers(s.dir); err != nil {
			return err
		}
	default:
		err := rerunInSandbox(ctx, s.dir, args, out)
		if !errors.Is(err, errNoSandbox) {
			return err
		}
		s.powers = denied(err)
	}
	for _, f := range faults {
		if why := f.unusable(s); why != nil {
			s.log.Printf("not used: %s (%v)", f.name, why)
		}
	}
	return runSeeds(ctx, s)
}

func runSeeds(ctx context.Context, s *settings) error {
	var failed atomic.Int64
	var group errgroup.Group
	group.SetLimit(s.parallel)
	for i := 0; i < s.seeds && ctx.Err() == nil; i++ {
		group.Go(func() error {
			if !runSeed(ctx, s, s.seed+uint64(i)) {
				failed.Add(1)
			}
			return nil
		})
	}
	_ = group.Wait() // seeds report their own failures
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if n := failed.Load(); n > 0 {
		return fmt.Errorf("%d of %d seeds failed", n, s.seeds)
	}
	s.log.Printf("%d of %d seeds passed", s.seeds, s.seeds)
	return nil
}

// pollInterval is the pause between two looks at a condition.
const pollInterval = 100 * time.Millisecond

// await calls check until it succeeds, and returns its last error once patience
// has run out.
func await(ctx context.Context, patience time.Duration, check func() error) error {
	deadline := time.Now().Add(patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || !ctxtime.Sleep(ctx, pollInterval) {
			return fmt.Errorf("after %v: %w", patience, err)
		}
	}
}

// excerpt makes a daemon's words fit on one line of a report.
func excerpt(text string) string {
	return fmt.Sprintf("%.160q", strings.TrimSpace(text))
}
