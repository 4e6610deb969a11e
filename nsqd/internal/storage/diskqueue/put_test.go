package diskqueue

import (
	"errors"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func (r *rig) put(seqs run) Batch {
	b := Batch{First: seqs.first, IDBase: r.IDBase()}
	for seq := seqs.first; seq < seqs.end; seq++ {
		b.Entries = append(b.Entries, Entry{Time: int64(seq), Count: 1, Body: body(seq, 40)})
	}
	r.must(r.Put(b))
	return b
}

func TestPut(t *testing.T) {
	for _, tc := range []struct {
		name       string
		puts, want []run
	}{
		{"leaves gaps", []run{{1, 3}, {7, 9}}, []run{{1, 3}, {7, 9}}},
		{"stores a repeat once", []run{{1, 3}, {1, 3}}, []run{{1, 3}}},
		{"completes a batch", []run{{1, 3}, {1, 5}}, []run{{1, 5}}},
		{"fills in before a segment", []run{{5, 7}, {1, 5}, {7, 9}}, []run{{1, 9}}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, 0)
			for _, seqs := range tc.puts {
				r.put(seqs)
				r.must(r.Sync())
			}
			r.expect(0, tc.want...)
			r.crash(0)
			r.expect(0, tc.want...)
		})
	}
}

func TestRecoverKeepsWhatHasACopyAndDisownsTheRest(t *testing.T) {
	r := newRig(t, 0)
	r.put(run{1, 3})
	r.must(r.Sync())
	copied := r.put(run{3, 5})
	r.put(run{5, 7})
	r.disk.Fail(faultfs.ErrDropped, faultfs.Sync)
	if err := r.Sync(); !errors.Is(err, ErrFailed) {
		t.Fatal(err)
	}
	r.disk.SetFault(nil)
	r.must(r.Recover(copied))
	r.expect(1, run{1, 5})
}

// If the sync raised Durable, a power cut that tears the write would pass for damage.
func TestSyncDoesNotVouchForAWriteIntoAGap(t *testing.T) {
	r := newRig(t, 0)
	r.put(run{5, 7})
	r.must(r.Sync())
	var during uint64
	r.disk.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Write && op.Name == r.path(1, segmentSuffix) {
			r.disk.SetFault(nil)
			r.must(r.Sync())
			during = r.Durable()
		}
		return nil
	})
	r.put(run{1, 5})
	r.must(r.Sync())
	if after := r.Durable(); during != 1 || after != 7 {
		t.Errorf("Durable is %d during the write and %d after its sync, want 1 and 7", during, after)
	}
}

// A batch may hold several publishes, of which a crash has left only the first.
func TestPutKeepsTheRestOfABatchJoined(t *testing.T) {
	const size = sectorLen
	b := Batch{First: 1}
	for seq := uint64(1); seq < 5; seq++ {
		b.Entries = append(b.Entries, Entry{Time: int64(seq), Count: 1, Body: body(seq, size), Joined: seq > 1})
	}
	r := newRig(t, 0)
	b.IDBase = r.IDBase()
	r.must(r.Put(Batch{b.First, b.IDBase, b.Entries[:1]}))
	r.must(r.Sync())
	r.must(r.Put(b))
	r.expect(0, run{1, 5})
	r.disk.Edit(r.file(1, segmentSuffix), func(b []byte) []byte { return b[:len(b)-size/2] })
	r.kill()
	r.expect(0, run{1, 2})
}
