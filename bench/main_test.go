package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/bench/internal/report"
)

func noPeers(string) string { return "" }

func TestBadCommandLines(t *testing.T) {
	for args, want := range map[string]string{
		"-workloads stream,steam": `unknown workload "steam"`,
		"-rounds 0":               "-rounds must be",
		"-scale NaN":              "-scale must be",
		"-strict":                 "-strict needs NSQ_REF",
		"stream":                  "unexpected argument",
		"-nsqd testdata/absent":   "find Millrace",
	} {
		err := run(t.Context(), strings.Fields(args), noPeers, io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestTurnsAlternate(t *testing.T) {
	s := suite{programs: [contenders]string{"ours", "stock", "nats"}, jetStreamRounds: 2}
	for round, want := range map[int][]contender{
		1: {millrace, stockNSQ, jetStream},
		2: {jetStream, stockNSQ, millrace},
		3: {millrace, stockNSQ},
	} {
		if got := s.turns(workload{peers: bothPeers}, round); !slices.Equal(got, want) {
			t.Errorf("round %d: got %v, want %v", round, got, want)
		}
	}
}

func TestEachModeHasItsRow(t *testing.T) {
	w := workload{}.withRate("in", 7, 12, "").withRate("out", 18, 19, "")
	rows := w.fill([contenders][][]report.Sample{
		millrace: {{{Value: 1}, {Value: 2}}},
		relaxed:  {{{Value: 3}, {Value: 4}}},
		stockNSQ: {{{Value: 5}, {Value: 6}}},
		bareDisk: {{{Value: 7}}},
	}, "")
	var got []string
	for _, r := range rows {
		got = append(got, fmt.Sprint(r.Name, ": ", r.MinRatio, r.Millrace[0].Value, r.NSQ[0].Value, len(r.Disk)))
	}
	if want := []string{"in: 7 1 5 1", "in, relaxed: 12 3 5 0", "out: 18 2 6 0", "out, relaxed: 19 4 6 0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCopiesAreJudgedAgainstBothJetStreams(t *testing.T) {
	results := report.Results{Workloads: threeCopies("c", flow{}, 1.5, 3, "").fill([contenders][][]report.Sample{
		millrace:        {{{Value: 10}}},
		jetStream:       {{{Value: 5}}},
		syncedJetStream: {{{Value: 4}}},
	}, "")}
	if got, want := results.Missed(), []string{"c, both fsync"}; !slices.Equal(got, want) {
		t.Errorf("missed %q, want %q", got, want)
	}
}

// TestSmoke runs a sliver of the benchmark on the programs in MILLRACE_BIN. It judges no speed.
func TestSmoke(t *testing.T) {
	bin := os.Getenv("MILLRACE_BIN")
	if bin == "" || runtime.GOOS != "linux" {
		t.Skip("needs Linux, and MILLRACE_BIN set to a folder with nsqd")
	}
	out := t.TempDir()
	args := []string{"-nsqd", bin, "-out", out, "-data", t.TempDir(), "-rounds=1", "-scale=0.002", "-workloads=ingest,fanout,tls,snappy,http,copies-64,failover,relayed-64"}
	if err := run(t.Context(), args, noPeers, io.Discard, t.Output()); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(out, "results.json"))
	if err != nil {
		t.Fatal(err)
	}
	var results report.Results
	if err := json.Unmarshal(data, &results); err != nil || len(results.Workloads) != 13 || len(results.Checks) != 7 {
		t.Fatalf("want 6 rows in each mode, one of three copies, a failover and a relayed case, got %v and:\n%s", err, data)
	}
	for _, row := range results.Workloads {
		if len(row.Millrace) != 1 || row.Millrace[0].Value <= 0 || row.Millrace[0].Peak <= 0 {
			t.Errorf("%s: samples are %+v, want one with a rate and a peak", row.Name, row.Millrace)
		}
	}
}
