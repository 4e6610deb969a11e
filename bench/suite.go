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

// A contender is one of the brokers compared, or the disk that limits them.
type contender int

const (
	millrace contender = iota
	stockNSQ
	jetStream
	relaxed // Millrace, answering before fsync
	bareDisk
	syncedJetStream
	contenders // how many there are
)

func (c contender) String() string {
	return [...]string{"Millrace", "NSQ", "JetStream", "Millrace, relaxed", "the disk", "JetStream, fsync"}[c]
}

func (c contender) isJetStream() bool { return c == jetStream || c == syncedJetStream }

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
	if w.diskLimit != nil {
		turns = []contender{bareDisk, millrace}
	}
	if len(w.relaxed) > 0 {
		turns = append(turns, relaxed)
	}
	for _, peer := range w.peers {
		if s.programs[peer] != "" && (!peer.isJetStream() || round <= s.jetStreamRounds) {
			turns = append(turns, peer)
		}
	}
	if round%2 == 0 {
		slices.Reverse(turns)
	}
	return turns
}

func (s *suite) runWorkload(ctx context.Context, w workload) ([]report.Row, error) {
	var samples [contenders][][]report.Sample
	for round := 1; round <= s.rounds; round++ {
		for _, who := range s.turns(w, round) {
			began, run := time.Now(), w.run
			if who == bareDisk {
				run = w.diskLimit
			}
			got, err := attempt(ctx, s, who, workloadTimeout, run)
			if err != nil {
				err = fmt.Errorf("%s on %s, round %d: %w", w.rows[0].Name, who, round, err)
				fmt.Fprintln(s.progress, "FAILED:", err)
				return w.fill(samples, err.Error()), err
			}
			samples[who] = append(samples[who], got)
			for i, sample := range got {
				fmt.Fprintf(s.progress, "%-13s round %d/%d  %-17s %9s  %8s CPU/message  %8s peak  (%.1f s)\n",
					w.rows[i].Name, round, s.rounds, who, w.rows[i].Unit.Format(sample.Value),
					report.Seconds.Format(sample.CPU), report.Bytes.Format(sample.Peak), time.Since(began).Seconds())
			}
		}
	}
	return w.fill(samples, ""), nil
}

// fill returns w's rows with their samples, which are by contender, round and
// row. A relaxed row follows its twin, and is compared with the same runs of the peers.
func (w workload) fill(samples [contenders][][]report.Sample, failure string) (rows []report.Row) {
	for i := range w.rows {
		of := func(who contender) (series []report.Sample) {
			for _, round := range samples[who] {
				if i < len(round) {
					series = append(series, round[i])
				}
			}
			return series
		}
		add := func(row report.Row, ours, nats contender, disk []report.Sample) {
			row.Millrace, row.NSQ, row.JetStream, row.Disk, row.Error = of(ours), of(stockNSQ), of(nats), disk, failure
			rows = append(rows, row)
		}
		add(w.rows[i], millrace, jetStream, of(bareDisk))
		if len(w.relaxed) > 0 {
			add(w.relaxed[i], relaxed, jetStream, nil)
		}
		if len(w.synced) > 0 && len(of(syncedJetStream)) > 0 {
			add(w.synced[i], millrace, syncedJetStream, nil)
		}
	}
	return rows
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
