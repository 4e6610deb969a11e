package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/report"
)

// A contender is one of the brokers compared.
type contender int

const (
	millrace contender = iota
	stockNSQ
	jetStream
	contenders // how many there are
)

func (c contender) String() string { return [...]string{"Millrace", "NSQ", "JetStream"}[c] }

// A trial that outlasts its limit fails, as one that loses a message will.
// The limits grow with a scale above 1.
const (
	workloadTimeout  = 3 * time.Minute
	scaleCaseTimeout = 15 * time.Minute
)

// A suite is the work of one invocation.
type suite struct {
	programs        [contenders]string // empty for a peer that is absent
	workloads       []workload
	cases           []scaleCase
	rounds          int
	jetStreamRounds int
	scale           float64
	data            string
	progress        io.Writer
}

// run adds to results all that it can measure, and returns every failure.
func (s *suite) run(ctx context.Context, results *report.Results) error {
	var failures []error
	for _, w := range s.workloads {
		rows, err := s.runWorkload(ctx, w)
		results.Workloads = append(results.Workloads, rows...)
		if failures = append(failures, err); ctx.Err() != nil {
			return errors.Join(failures...)
		}
	}
	for _, c := range s.cases {
		checks, err := s.runCase(ctx, c)
		results.Checks = append(results.Checks, checks...)
		if failures = append(failures, err); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

// turns lists who runs w in a round. The order flips from each round to the next.
func (s *suite) turns(w workload, round int) []contender {
	turns := []contender{millrace}
	for _, peer := range w.peers {
		if s.programs[peer] != "" && (peer != jetStream || round <= s.jetStreamRounds) {
			turns = append(turns, peer)
		}
	}
	if round%2 == 0 {
		slices.Reverse(turns)
	}
	return turns
}

func (s *suite) runWorkload(ctx context.Context, w workload) ([]report.Row, error) {
	rows := slices.Clone(w.rows)
	for round := 1; round <= s.rounds; round++ {
		for _, who := range s.turns(w, round) {
			began := time.Now()
			samples, err := attempt(ctx, s, who, workloadTimeout, w.run)
			if err != nil {
				err = fmt.Errorf("%s on %s, round %d: %w", rows[0].Name, who, round, err)
				for i := range rows {
					rows[i].Error = err.Error()
				}
				fmt.Fprintln(s.progress, "FAILED:", err)
				return rows, err
			}
			for i, sample := range samples {
				row := &rows[i]
				series := [...]*[]report.Sample{&row.Millrace, &row.NSQ, &row.JetStream}[who]
				*series = append(*series, sample)
				fmt.Fprintf(s.progress, "%-10s round %d/%d  %-10s %9s  %8s CPU/message  %8s peak  (%.1f s)\n",
					row.Name, round, s.rounds, who, row.Unit.Format(sample.Value),
					report.Seconds.Format(sample.CPU), report.Bytes.Format(sample.Peak), time.Since(began).Seconds())
			}
		}
	}
	return rows, nil
}

func (s *suite) runCase(ctx context.Context, c scaleCase) ([]report.Check, error) {
	fmt.Fprintf(s.progress, "%s ...\n", c.name)
	checks, err := c.run(ctx, s)
	for i := range checks {
		checks[i].Case = c.name
		fmt.Fprintf(s.progress, "  %s: %s\n", checks[i].Measure, checks[i].Unit.Format(checks[i].Value))
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", c.name, err)
		fmt.Fprintln(s.progress, "FAILED:", err)
		checks = append(checks, report.Check{Case: c.name, Error: err.Error()})
	}
	return checks, err
}

// count scales an amount of work, to no less than 1.
func (s *suite) count(n int) int { return max(1, int(float64(n)*s.scale)) }

// span scales a time, to no less than a tenth.
func (s *suite) span(d time.Duration) time.Duration {
	return time.Duration(float64(d) * max(s.scale, 0.1))
}
