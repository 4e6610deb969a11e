package store_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

func TestFreeFailsWhileADedupIDCannotBeSaved(t *testing.T) {
	r := newReplica(t)
	must(t, r.Apply("t", op.CreateTopic{Log: 7}))
	must(t, r.Checkpoint())
	a := author{rng: rand.New(rand.NewPCG(1, 0)), next: 1, idBase: 7}
	must(t, r.Apply("t", a.append(r.Topic("t"), meta.Meta{Dedup: "id"})))
	all := new(seqset.Set)
	all.Add(1, a.next)

	r.disk.SetCapacity(r.disk.Used())
	if err := r.Apply("t", op.Free{Seqs: all}); !vfs.OutOfSpace(err) || r.Topic("t").Bytes() == 0 {
		t.Errorf("on a full disk: %v, and %d bytes stay", err, r.Topic("t").Bytes())
	}
	r.disk.SetCapacity(math.MaxInt64)
	if err := r.Apply("t", op.Free{Seqs: all}); err != nil || r.Topic("t").Bytes() > 0 {
		t.Errorf("with room: %v, and %d bytes stay", err, r.Topic("t").Bytes())
	}
}
