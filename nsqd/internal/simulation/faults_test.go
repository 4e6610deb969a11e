package simulation

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

var exhaustive = os.Getenv("MILLRACE_EXHAUSTIVE") != ""

// sampled is how many operations each kind of fault strikes by default.
const sampled = 4

// rehearse plays the script with no fault, and calls then on the result.
func rehearse(t *testing.T, fsync bool, then func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, fsync, fault{at: math.MaxInt})
		defer w.halt(killed, 0)
		w.play()
		then(w)
	})
}

// TestScriptDoesWhatItClaims keeps the other tests from passing for want of
// anything to break.
func TestScriptDoesWhatItClaims(t *testing.T) {
	t.Parallel()
	rehearse(t, false, func(w *world) {
		for what, want := range map[string]faultfs.Op{
			"frees a segment":      {Kind: faultfs.Remove, Name: ".seg"},
			"rewrites a segment":   {Kind: faultfs.Rename, Name: ".seg.tmp"},
			"writes an index":      {Kind: faultfs.Write, Name: ".idx"},
			"dead-letters":         {Kind: faultfs.Write, Name: "orders.mail.dead.d/00000000000000000001.seg"},
			"stages":               {Kind: faultfs.Write, Name: "staged/00000000000000000001.seg"},
			"checkpoints a ledger": {Kind: faultfs.Write, Name: "ledger.journal"},
			"imports":              {Kind: faultfs.Write, Name: "old.d/00000000000000000001.seg"},
			"forwards":             {Kind: faultfs.Write, Name: "archive.d/00000000000000000001.seg"},
		} {
			if !slices.ContainsFunc(w.ops, func(op faultfs.Op) bool {
				return op.Kind == want.Kind && strings.HasSuffix(op.Name, want.Name)
			}) {
				w.t.Errorf("the script never %s", what)
			}
		}
		if w.log.hasError() {
			w.failf("errors with no fault")
		}
	})
}

func TestFaultAtAnyOperation(t *testing.T) {
	t.Parallel()
	const outage = 3 * time.Second
	kinds := []struct {
		name  string
		fault fault
		how   ending
	}{
		{"power cut", fault{}, powerCut},
		{"kill", fault{}, killed},
		{"EIO", fault{err: syscall.EIO}, powerCut},
		{"EIO for seconds", fault{err: syscall.EIO, lasts: outage}, powerCut},
		{"EIO then a power cut", fault{err: syscall.EIO, endsAfter: 12}, powerCut},
		{"ENOSPC", fault{err: syscall.ENOSPC}, powerCut},
		{"ENOSPC for seconds", fault{err: syscall.ENOSPC, lasts: outage}, powerCut},
		{"EMFILE for seconds", fault{err: syscall.EMFILE, lasts: outage}, powerCut},
	}
	for mode, fsync := range map[string]bool{"write": false, "fsync": true} {
		var ops int
		rehearse(t, fsync, func(w *world) { ops = len(w.ops) })
		t.Logf("sync=%s: the script makes %d file operations", mode, ops)
		for i, kind := range kinds {
			t.Run(mode+"/"+kind.name, func(t *testing.T) {
				t.Parallel()
				first, stride := 0, 1
				if !exhaustive {
					stride = ops / sampled
					first = stride * i / len(kinds)
				}
				for f, at := kind.fault, first; at < ops; at += stride {
					f.at = at
					t.Run(fmt.Sprint(at), func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) { suffer(t, fsync, f, kind.how) })
					})
				}
			})
		}
	}
}

// suffer plays the script under a fault, ends it, and audits what is left.
func suffer(t *testing.T, fsync bool, f fault, how ending) {
	w := newWorld(t, fsync, f)
	defer w.halt(killed, 0)
	defer func() {
		if t.Failed() && f.at < len(w.ops) {
			t.Logf("the fault struck %+v. Before the end:\n%s", w.ops[f.at], w.log.String())
		}
	}()
	w.play()
	if w.disturbed() {
		w.wait(f.lasts + 10*time.Second)
		if !w.over() {
			if err := w.broker.Health(); err != nil && !w.over() {
				w.failf("the fault has passed, and still: %v", err)
			}
		}
	}
	if w.unsynced {
		how = killed
	}
	left := w.halt(how, uint64(f.at%5*f.at))
	e := end{how, time.Now()}
	if w.over() && w.disturbed() {
		e.at = w.failedAt.Add(-1) // the error may have put off all that was pending
	} else if w.over() {
		e.at = w.endedAt
	}
	w.forgetUnkept(e)

	a := newAudit(t, w.history, left)
	a.run()
	if a.log.hasError() && !w.disturbed() {
		a.failf("a crash was taken for damage")
	}
}
