package diskqueue

import (
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// clone opens a copy of the directory as it is.
func (r *rig) clone() *rig {
	c := newRig(r.t, r.options.SegmentBytes)
	c.Discard()
	for name, data := range r.contents() {
		c.must(vfs.WriteFile(c.disk, name, []byte(data)))
	}
	c.open()
	return c
}

func TestCopiesNeverShareAnID(t *testing.T) {
	for name, stop := range map[string]bool{"a cold backup": true, "a snapshot of an open log": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			r.fill(3, 20)
			r.must(r.Sync())
			old := r.ID(2)
			if stop {
				r.restart()
			}
			copies, owners := []*rig{r, r.clone(), r.clone()}, map[uint64]*rig{}
			for _, c := range copies {
				first := c.Next()
				c.fill(3, 20)
				c.restart()
				for seq := first; seq < first+3; seq++ {
					owners[c.ID(seq)] = c
				}
				if c.ID(2) != old || c.Seq(old) != 2 {
					t.Errorf("an old message's id went from %x to %x", old, c.ID(2))
				}
			}
			if len(owners) != 9 {
				t.Errorf("9 new messages have %d ids", len(owners))
			}
			for id, owner := range owners {
				for _, c := range copies {
					if _, err := c.NewReader().Get(c.Seq(id)); (err == nil) != (c == owner) {
						t.Errorf("id %x gives %v; it is of this copy: %v", id, err, c == owner)
					}
				}
			}
		})
	}
}

func TestIDsOutliveAnyOneLoss(t *testing.T) {
	for name, lose := range map[string]func(r *rig){
		"the segment":     func(r *rig) { r.must(r.Remove(3)) },
		"part of it":      func(r *rig) { r.must(r.Rewrite(3, func(seq uint64) bool { return seq == 4 })) },
		"its header":      func(r *rig) { r.disk.FlipBit(r.file(3, segmentSuffix), segmentHeaderLen-6, 0) },
		"the epochs file": func(r *rig) { r.disk.FlipBit(testDir+"/"+epochsName, 50, 0) },
		"the metadata":    func(r *rig) { r.disk.Truncate(testDir+"/"+MetaName, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r, ids := newRig(t, 0), map[uint64]uint64{}
			for range 3 {
				r.fill(2, 20)
				ids[r.Next()-1] = r.ID(r.Next() - 1)
				r.restart()
			}
			lose(r)
			r.restart()
			for seq, id := range ids {
				if r.ID(seq) != id || r.Seq(id) != seq {
					t.Errorf("message %d had the id %x; now it has %x, and that id gives %d", seq, id, r.ID(seq), r.Seq(id))
				}
			}
		})
	}
}

func TestIDsOutliveASegmentThatAloneHadThem(t *testing.T) {
	syncAllButEpochs := func(r *rig) {
		r.disk.SetFault(func(op faultfs.Op) error {
			if strings.Contains(op.Name, epochsName) {
				return syscall.EIO
			}
			return nil
		})
		r.must(r.Sync())
		r.disk.SetFault(nil)
	}
	for name, before := range map[string]func(r *rig){
		"no sync":        func(*rig) {},
		"a kill":         func(r *rig) { r.kill() },
		"a failed write": syncAllButEpochs,
		"a power cut":    func(r *rig) { syncAllButEpochs(r); r.crash(0) },
		"a full disk":    func(r *rig) { syncAllButEpochs(r); r.disk.SetCapacity(r.disk.Used()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			r.fill(2, 20)
			r.restart()
			r.fill(2, 200)
			id := r.ID(4)
			before(r)
			r.must(r.Roll())
			r.must(r.Remove(3))
			if r.crash(0); r.ID(4) != id || r.Seq(id) != 4 {
				t.Errorf("the id went from %x to %x, and gives %d", id, r.ID(4), r.Seq(id))
			}

			replica := newRig(t, 0)
			for _, b := range r.ExportIDs() {
				replica.must(replica.Restore(b))
			}
			replica.must(replica.Sync())
			if replica.crash(0); replica.ID(4) != id {
				t.Errorf("a copy has the id %x, not %x", replica.ID(4), id)
			}
		})
	}
}

func TestEpochsAreBounded(t *testing.T) {
	r := newRig(t, 0)
	for range maxEpochs + 5 {
		first := r.Next()
		r.fill(1, 20)
		r.must(r.Roll())
		r.must(r.Remove(first))
		id := r.ID(first)
		if r.restart(); r.Seq(id) != first || len(*r.epochs.Load()) > maxEpochs {
			t.Fatalf("the id of %d gives %d, among %d epochs", first, r.Seq(id), len(*r.epochs.Load()))
		}
	}
}

func FuzzEpochs(f *testing.F) {
	b := epochs{{0, 7}, {5, 9}}.append(nil, 7)
	f.Add(b[:len(b)-checksumLen])
	f.Add(b[:preambleLen+9])
	f.Fuzz(func(t *testing.T, b []byte) {
		b = appendChecksum(b[:len(b):len(b)], 0)
		if es, err := parseEpochs(b, 7); err == nil && len(es.append(nil, 7)) != len(b) {
			t.Errorf("%x decodes to %v", b, es)
		}
	})
}

// One node has led before and after another, whose messages a crash has taken.
func TestFillingAGapChangesNoLaterID(t *testing.T) {
	r := newRig(t, 0)
	r.put(run{5, 7})
	later, other := r.ID(5), NewIDBase()
	r.must(r.Put(Batch{First: 3, IDBase: other, Entries: []Entry{{Count: 1, Body: body(3, 40)}}}))
	for range 2 {
		if r.ID(3) != other+3 || r.ID(5) != later {
			t.Errorf("the ids are %x and %x, want %x and %x", r.ID(3), r.ID(5), other+3, later)
		}
		r.restart()
	}
}

// A copy's crash has taken the first segment of an epoch, and the epochs file.
func TestDamagedHeaderTakesItsIDsFromTheGapBeforeIt(t *testing.T) {
	r, base := newRig(t, 0), NewIDBase()
	batchAt := func(seq uint64) Batch {
		return Batch{First: seq, IDBase: base, Entries: []Entry{{Count: 1, Body: body(seq, 40)}}}
	}
	r.put(run{1, 3})
	r.must(r.Put(batchAt(4)))
	r.restart()
	r.disk.FlipBit(r.file(4, segmentSuffix), segmentHeaderLen-6, 0)
	r.must(r.disk.Remove(testDir + "/" + epochsName))
	r.restart()
	r.must(r.Put(batchAt(3)))
	for range 2 {
		if r.ID(4) != base+4 {
			t.Errorf("the id is %x, want %x", r.ID(4), base+4)
		}
		r.restart()
	}
}
