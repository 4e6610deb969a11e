package report

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func samples(values ...float64) (s []Sample) {
	for _, v := range values {
		s = append(s, Sample{Value: v, CPU: 2e-7, Peak: 3e7})
	}
	return s
}

func TestStatistics(t *testing.T) {
	if got, want := *Summarize([]float64{9, 1, 2, 4}), (Spread{3, 1, 9}); got != want {
		t.Errorf("Summarize = %v, want %v", got, want)
	}
	// Rounds are paired: the ratio of the medians would be 4.
	if got, want := *advantage(samples(10, 40, 90, 1), samples(5, 20, 10), PerSecond), (Spread{2, 2, 9}); got != want {
		t.Errorf("advantage = %v, want %v", got, want)
	}
	values := make([]int, 600)
	for i := range values {
		values[i] = 600 - i
	}
	for p, want := range map[float64]int{0: 1, 50: 300, 99: 594, 100: 600} {
		if got := Percentile(values, p); got != want {
			t.Errorf("Percentile(%v) = %d, want %d", p, got, want)
		}
	}
}

func TestFormat(t *testing.T) {
	for want, got := range map[string]string{
		"3.46M/s": PerSecond.Format(3_456_789),
		"1M/s":    PerSecond.Format(999_600),
		"248 ms":  Seconds.Format(0.2481),
		"0 B":     Bytes.Format(0),
		"1234×":   Times.Format(1234.4),
		"0.0123%": Percent.Format(0.01234),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestVerdicts(t *testing.T) {
	for _, tc := range []struct {
		name string
		of   interface{ verdict() Verdict }
		want Verdict
	}{
		{"a higher rate is better", Row{Unit: PerSecond, MinRatio: 4, Millrace: samples(8), NSQ: samples(2)}, Met},
		{"a higher latency is worse", Row{Unit: Seconds, MinRatio: 1, Millrace: samples(8), NSQ: samples(2)}, Missed},
		{"a ratio needs a peer", Row{Unit: PerSecond, MinRatio: 4, Millrace: samples(8)}, Unjudged},
		{"a limit needs none", Row{Unit: Seconds, MaxValue: 2, Millrace: samples(1, 3, 3)}, Missed},
		{"an error voids earlier rounds", Row{Unit: Seconds, MaxValue: 2, Millrace: samples(1), Error: "lost"}, Failed},
		{"a check below its least", Check{Value: 0.7, Min: 0.8}, Missed},
		{"a check at its most", Check{Value: 64, Max: 64}, Met},
		{"a check with no target", Check{Value: 64}, Unjudged},
	} {
		if got := tc.of.verdict(); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestWrite(t *testing.T) {
	r := Results{Machine: "A <&> B", Rounds: 3, Scale: 0.5,
		Workloads: []Row{{Name: "stream", Unit: PerSecond, MinRatio: 4, Millrace: samples(2e6, 3e6, 4e6), NSQ: samples(1e6, 1e6, 1e6), Disk: samples(4e6, 6e6, 5e6)}},
		Checks:    []Check{{Case: "backlog", Measure: "restart", Value: 0.5, Unit: Seconds, Max: 2}, {Case: "gossip", Error: "a|b\nc"}},
	}
	if got := r.Missed(); len(got) != 1 || got[0] != "stream" {
		t.Errorf("Missed = %q, want only stream", got)
	}
	dir := t.TempDir()
	if err := r.Write(dir); err != nil {
		t.Fatal(err)
	}
	for name, wants := range map[string][]string{
		"results.md": {
			"Scaled to 0.5", "| stream | 3M/s | 1M/s | **3×** (2–4) | 50% of 5M/s | ≥ 4× | **missed** |", "| stream | 200 ns | 200 ns | 30 MB | 30 MB |",
			"| backlog | restart | 500 ms | ≤ 2 s | met |", `| gossip | a\|b c |`,
		},
		"results.json": {`"median": 3`, `"share_of_disk"`, `"verdict": "missed"`, `"verdict": "failed"`},
		"results.svg":  {">3M/s<", ">≥ 4× missed<"},
	} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range wants {
			if !strings.Contains(string(data), want) {
				t.Errorf("%s lacks %q:\n%s", name, want, data)
			}
		}
	}
	if err := xml.Unmarshal([]byte(r.svg()), new(struct{})); err != nil {
		t.Errorf("the chart is not well formed: %v", err)
	}
}
