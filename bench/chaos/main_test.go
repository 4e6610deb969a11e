//go:build linux

package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

var buildDir string

func TestMain(m *testing.M) {
	m.Run()
	os.RemoveAll(buildDir)
}

// harness builds this program without the race detector, which go-nsq's
// reconnections set off.
var harness = sync.OnceValues(func() (path string, err error) {
	if buildDir, err = os.MkdirTemp("", "millrace-chaos-build-"); err != nil {
		return "", err
	}
	path = filepath.Join(buildDir, "chaos")
	return path, execute("env", "CGO_ENABLED=0", "go", "build", "-race=false", "-buildvcs=false", "-ldflags=-s -w", "-o", path, ".")
})

// runWith runs the harness on the programs in the folder that a variable names.
// The grace is long, so that a slow machine can't fail it.
func runWith(t *testing.T, variable string, args ...string) (string, error) {
	t.Helper()
	bin := os.Getenv(variable)
	if bin == "" {
		t.Skip(variable + " is not set")
	}
	t.Parallel()
	path, err := harness()
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command(path, append(args, "-bin", bin, "-evidence", t.TempDir(), "-privileged=false", "-grace=1m")...).CombinedOutput()
	return string(out), err
}

func TestShortRunPasses(t *testing.T) {
	out, err := runWith(t, "MILLRACE_BIN", "-seed=2", "-seeds=2", "-duration=3s", "-max-delay=500ms")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{"not used: partition", "not used: full disk", "(features-relaxed): ok", "(plain-replicated): ok"} {
		if !strings.Contains(out, want) {
			t.Errorf("the report lacks %q:\n%s", want, out)
		}
	}
	for _, f := range faults {
		want := 2
		if f.needs != nil && !f.needs(variants[2]) {
			want = 1 // only one seed is replicated
		}
		if f != partition && f != fullDisk && strings.Count(out, f.name+" ×") != want {
			t.Errorf("a seed had no %s:\n%s", f.name, out)
		}
	}
}

// Stock NSQ keeps these messages in memory, so each kill loses the deferred ones.
func TestStockNSQFailsUnderSIGKILL(t *testing.T) {
	out, err := runWith(t, "NSQ_REF", "-stock", "-kills=3", "-max-delay=2s")
	if err == nil || !strings.Contains(out, "lost: message") {
		t.Errorf("got %v, want a loss reported:\n%s", err, out)
	}
}

func TestPlan(t *testing.T) {
	s := &settings{duration: 2 * time.Minute}
	for seed := range uint64(20) {
		steps := plan(s, seed)
		if !reflect.DeepEqual(steps, plan(s, seed)) || reflect.DeepEqual(steps, plan(s, seed+1)) {
			t.Fatalf("seed %d does not decide its schedule", seed)
		}
		used := map[*fault]bool{}
		for _, outer := range steps {
			used[outer.fault] = true
			if outer.fault == partition && outer.hold <= time.Minute {
				t.Errorf("seed %d: a partition of only %v", seed, outer.hold)
			}
			for _, inner := range outer.during {
				used[inner.fault] = true
				if inner.node == outer.node || inner.fault.needs != nil {
					t.Errorf("seed %d: %s hits the node that is cut off", seed, inner.fault.name)
				}
			}
		}
		for _, f := range faults {
			if want := f.needs == nil || f.needs(s.variantOf(seed)); used[f] != want {
				t.Errorf("seed %d uses %s: %t, want %t", seed, f.name, used[f], want)
			}
		}
	}
}

func TestBodiesShowDamage(t *testing.T) {
	for n := range len(templates) {
		b := bodyOf(n)
		if got, err := numberOf(b); got != n || err != nil {
			t.Errorf("body %d reads as %d, %v", n, got, err)
		}
		if _, err := numberOf(b[1:]); err == nil {
			t.Errorf("body %d passes when cut", n)
		}
		b[len(b)/2] ^= 1
		if _, err := numberOf(b); err == nil {
			t.Errorf("body %d passes with a flipped bit", n)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-seeds=0":            "-seeds",
		"-kills=-1":           "-kills",
		"-kills=1 -limits":    "only one",
		"-stock -churn=1s":    "-stock",
		"-bin=no/such/folder": "-bin",
		"-variant=odd":        "features-replicated",
		"extra":               "unexpected argument",
	} {
		if _, err := parse(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
