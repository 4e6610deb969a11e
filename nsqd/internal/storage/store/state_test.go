package store_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

func TestAVoidThatAStartFindsOutlastsAPowerCut(t *testing.T) {
	for cut, done := 0, false; !done; cut++ {
		r := newReplica(t)
		must(t, r.Apply("t", op.CreateTopic{Log: 7}))
		must(t, r.Apply("t", op.SetFlags{Flags: op.Flags{Paused: true}}))
		a := author{rng: rand.New(rand.NewPCG(1, 0)), next: 1, idBase: 7}
		o := a.append(r.Topic("t"), meta.Meta{}).(*op.Append)
		o.Release = false
		must(t, r.Apply("t", o))
		must(t, r.Checkpoint())

		r.disk.CutAt(r.disk.Ops() + cut)
		done = r.Apply("t", op.Void{First: 1, End: a.next}) == nil
		r.disk = r.disk.Kill()
		must(t, r.open())
		want := r.describe(t)
		r.disk = r.disk.Crash(0)
		must(t, r.open())
		if got := r.describe(t); !slices.Equal(got, want) {
			t.Fatalf("killed at operation %d:\ngot  %q\nwant %q", cut, got, want)
		}
	}
}
