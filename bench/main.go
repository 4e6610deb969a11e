// Bench measures an nsqd's speed and its behaviour at scale, by turns with
// stock NSQ and NATS JetStream where the environment names them.
//
//	NSQ_REF=folder NATS_SERVER=file go run ./bench -nsqd build/nsqd
//
// docs/performance.md describes the workloads and the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// Below minScale some workloads have too few messages to sample; at maxScale the largest backlog is 100 GB.
const minScale, maxScale = 0.001, 10

// fullRounds is how many rounds the targets are meant for.
const fullRounds = 5

func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) error {
	s := suite{progress: stderr}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	nsqd := flags.String("nsqd", "build/nsqd", "the nsqd `program` to measure")
	names := flags.String("workloads", "speed,scale,copies,relayed", "comma-separated `names`: "+strings.Join(knownNames(), ", "))
	out := flags.String("out", "build/bench", "`folder` for results.md, results.json and results.svg")
	flags.IntVar(&s.rounds, "rounds", fullRounds, "rounds of each speed workload")
	flags.IntVar(&s.jetStreamRounds, "jetstream-rounds", 2, "JetStream takes part in this many of the first rounds")
	flags.Float64Var(&s.scale, "scale", 1, "`fraction` of the stated work to do")
	flags.StringVar(&s.data, "data", os.TempDir(), "`folder` under which the brokers keep their data")
	strict := flags.Bool("strict", false, "exit with an error if a target is missed")
	if err := flags.Parse(args); err != nil {
		return err
	}
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case s.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case s.jetStreamRounds < 0:
		return errors.New("-jetstream-rounds must not be negative")
	case !(s.scale >= minScale && s.scale <= maxScale):
		return fmt.Errorf("-scale must be from %v to %v", minScale, maxScale)
	case *strict && (getenv("NSQ_REF") == "" || s.rounds < fullRounds || s.scale < 1):
		return fmt.Errorf("-strict needs NSQ_REF, at least %d rounds and a scale of at least 1", fullRounds)
	}
	if err := s.choose(strings.Split(*names, ",")); err != nil {
		return err
	}

	results := &report.Results{Date: time.Now().UTC(), Machine: machine(), Rounds: s.rounds, Scale: s.scale}
	for i, path := range []string{millrace: *nsqd, stockNSQ: getenv("NSQ_REF"), jetStream: getenv("NATS_SERVER")} {
		who := contender(i)
		if path == "" && who != millrace {
			continue
		}
		program, version, err := locate(ctx, path, who)
		if err != nil {
			return fmt.Errorf("find %s: %w", who, err)
		}
		s.programs[who] = program
		if who == jetStream {
			results.JetStreamRounds = min(s.rounds, s.jetStreamRounds)
		}
		results.Versions = append(results.Versions, fmt.Sprintf("%s: %s", who, version))
	}
	s.programs[relaxed], s.programs[syncedJetStream] = s.programs[millrace], s.programs[jetStream]
	if err := os.MkdirAll(*out, 0o755); err != nil {
		return err
	}

	err := s.run(ctx, results)
	fmt.Fprint(stdout, results.Markdown())
	if missed := results.Missed(); *strict && len(missed) > 0 {
		err = errors.Join(err, fmt.Errorf("targets missed: %s", strings.Join(missed, ", ")))
	}
	return errors.Join(err, results.Write(*out))
}

// A group is workloads and cases that one name selects.
type group struct {
	name      string
	workloads []workload
	cases     []scaleCase
}

var groups = []group{
	{"speed", workloads, nil},
	{"scale", nil, scaleCases},
	{"copies", copiesWorkloads, copiesCases},
	{"relayed", nil, relayedCases},
}

func knownNames() (names []string) {
	for _, g := range groups {
		names = append(names, g.name)
		for _, w := range g.workloads {
			for _, row := range w.rows {
				names = append(names, row.Name)
			}
		}
		for _, c := range g.cases {
			names = append(names, c.name)
		}
	}
	return names
}

// choose selects the workloads and scale cases that names ask for.
func (s *suite) choose(names []string) error {
	for _, name := range names {
		if !slices.Contains(knownNames(), name) {
			return fmt.Errorf("unknown workload %q; there are %s", name, strings.Join(knownNames(), ", "))
		}
	}
	named := func(row report.Row) bool { return slices.Contains(names, row.Name) }
	for _, g := range groups {
		all := slices.Contains(names, g.name)
		for _, w := range g.workloads {
			if all || slices.ContainsFunc(w.rows, named) {
				s.workloads = append(s.workloads, w)
			}
		}
		for _, c := range g.cases {
			if all || slices.Contains(names, c.name) {
				s.cases = append(s.cases, c)
			}
		}
	}
	return nil
}

// locate finds a contender's program at path, or in it, and asks for its version.
func locate(ctx context.Context, path string, who contender) (program, version string, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, [...]string{"nsqd", "nsqd", "nats-server"}[who])
	}
	if program, err = filepath.Abs(path); err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, "--version").Output()
	return program, strings.TrimSpace(string(out)), err
}

func machine() string {
	model, err := procfs.Processor()
	if err != nil {
		model = "an unnamed processor"
	}
	return fmt.Sprintf("%d cores of %s, %s/%s", runtime.NumCPU(), model, runtime.GOOS, runtime.GOARCH)
}
