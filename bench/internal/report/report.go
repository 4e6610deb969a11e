// Package report turns the benchmark's samples into statistics and verdicts,
// and writes them as Markdown, JSON and an SVG chart.
//
// A target counts as met only on a figure that was measured: a workload that
// failed, or that lacks the peer it is compared with, never passes.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Results are all that one invocation measured.
type Results struct {
	Date            time.Time `json:"date"`
	Machine         string    `json:"machine"`
	Versions        []string  `json:"versions"`
	Rounds          int       `json:"rounds"`
	JetStreamRounds int       `json:"jetstream_rounds,omitempty"`
	Scale           float64   `json:"scale"`
	Workloads       []Row     `json:"workloads"`
	Checks          []Check   `json:"scale_checks"`
}

// A Sample is one broker's result in one round.
type Sample struct {
	Value float64 `json:"value"`
	CPU   float64 `json:"cpu_seconds_per_message,omitempty"`
	Peak  float64 `json:"peak_bytes"`
}

// A Row is one workload, with a sample per round for each broker that ran it.
type Row struct {
	Name string `json:"name"`
	Work string `json:"work"`
	Unit Unit   `json:"unit"`

	// The target is an advantage over NSQ, one over JetStream, or a limit on Millrace's own median.
	MinRatio         float64 `json:"min_ratio,omitempty"`
	MinOverJetStream float64 `json:"min_ratio_to_jetstream,omitempty"`
	MaxValue         float64 `json:"max_value,omitempty"`

	Millrace  []Sample `json:"millrace"`
	NSQ       []Sample `json:"nsq,omitempty"`
	JetStream []Sample `json:"jetstream,omitempty"`
	// Disk is the rate at which the bare disk took the same messages.
	Disk  []Sample `json:"disk,omitempty"`
	Error string   `json:"error,omitempty"`
}

// A Verdict says how a figure stands to its target.
type Verdict string

// The verdicts. Unjudged means that there is no target, or no peer to compare with.
const (
	Met      Verdict = "met"
	Missed   Verdict = "missed"
	Failed   Verdict = "failed"
	Unjudged Verdict = ""
)

func judge(met bool) Verdict {
	if met {
		return Met
	}
	return Missed
}

func (r Row) overNSQ() *Spread       { return advantage(r.Millrace, r.NSQ, r.Unit) }
func (r Row) overJetStream() *Spread { return advantage(r.Millrace, r.JetStream, r.Unit) }
func (r Row) shareOfDisk() *Spread   { return advantage(r.Millrace, r.Disk, r.Unit) }

func (r Row) verdict() Verdict {
	switch {
	case r.Error != "":
		return Failed
	case r.MinRatio > 0 && r.overNSQ() != nil:
		return judge(r.overNSQ().Median >= r.MinRatio)
	case r.MinOverJetStream > 0 && r.overJetStream() != nil:
		return judge(r.overJetStream().Median >= r.MinOverJetStream)
	case r.MaxValue > 0 && len(r.Millrace) > 0:
		return judge(spreadOf(r.Millrace, value).Median <= r.MaxValue)
	}
	return Unjudged
}

func (r Row) target() string {
	return bounds(max(r.MinRatio, r.MinOverJetStream), Times, r.MaxValue, r.Unit)
}

// MarshalJSON adds the statistics and the verdict to the samples.
func (r Row) MarshalJSON() ([]byte, error) {
	type samples Row
	return json.Marshal(struct {
		samples
		OverNSQ       *Spread `json:"ratio_to_nsq,omitempty"`
		OverJetStream *Spread `json:"ratio_to_jetstream,omitempty"`
		ShareOfDisk   *Spread `json:"share_of_disk,omitempty"`
		Verdict       Verdict `json:"verdict,omitempty"`
	}{samples(r), r.overNSQ(), r.overJetStream(), r.shareOfDisk(), r.verdict()})
}

func value(s Sample) float64 { return s.Value }
func cpu(s Sample) float64   { return s.CPU }
func peak(s Sample) float64  { return s.Peak }

func spreadOf(samples []Sample, figure func(Sample) float64) *Spread {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = figure(s)
	}
	return Summarize(values)
}

// A Check is one figure of a scale case. It has a Min, a Max, or no target.
type Check struct {
	Case    string  `json:"case"`
	Measure string  `json:"measure,omitempty"`
	Value   float64 `json:"value"`
	Unit    Unit    `json:"unit,omitempty"`
	Min     float64 `json:"min,omitempty"`
	Max     float64 `json:"max,omitempty"`
	Error   string  `json:"error,omitempty"`
}

func (c Check) verdict() Verdict {
	switch {
	case c.Error != "":
		return Failed
	case c.Min > 0:
		return judge(c.Value >= c.Min)
	case c.Max > 0:
		return judge(c.Value <= c.Max)
	}
	return Unjudged
}

// MarshalJSON adds the verdict.
func (c Check) MarshalJSON() ([]byte, error) {
	type figure Check
	return json.Marshal(struct {
		figure
		Verdict Verdict `json:"verdict,omitempty"`
	}{figure(c), c.verdict()})
}

func bounds(least float64, leastUnit Unit, most float64, mostUnit Unit) string {
	switch {
	case least > 0:
		return "≥ " + leastUnit.Format(least)
	case most > 0:
		return "≤ " + mostUnit.Format(most)
	}
	return ""
}

// conditions says in a line how the results were taken.
func (r *Results) conditions() string {
	s := fmt.Sprintf("%s. %s. Rounds: %d.", r.Date.Format(time.DateOnly), r.Machine, r.Rounds)
	if r.JetStreamRounds > 0 && r.JetStreamRounds < r.Rounds {
		s += fmt.Sprintf(" With JetStream: %d.", r.JetStreamRounds)
	}
	if r.Scale != 1 {
		s += fmt.Sprintf(" Scaled to %g of the stated work.", r.Scale)
	}
	return s
}

// Write saves results.md, results.json and results.svg in dir, which must exist.
func (r *Results) Write(dir string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return fmt.Errorf("encode the results: %w", err)
	}
	save := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644) }
	return errors.Join(save("results.json", string(data)+"\n"), save("results.md", r.Markdown()), save("results.svg", r.svg()))
}

// Missed names the workloads and scale figures that fell short of their targets.
func (r *Results) Missed() (names []string) {
	for _, w := range r.Workloads {
		if w.verdict() == Missed {
			names = append(names, w.Name)
		}
	}
	for _, c := range r.Checks {
		if c.verdict() == Missed {
			names = append(names, c.Case+" ("+c.Measure+")")
		}
	}
	return names
}
