package diskqueue

import (
	"testing"
)

const paddedCount, paddedSize = 2 * padAfterSyncs, 100

// paddedEnd is where the records of newPadded's segment end.
var paddedEnd = segmentHeaderLen + paddedCount*stride(paddedSize)

// newPadded returns a log whose messages were synced one by one.
func newPadded(t *testing.T) *rig {
	r := newRig(t, 0)
	for range paddedCount {
		r.fill(1, paddedSize)
		r.must(r.Sync())
	}
	if size := r.firstFileSize(); size <= paddedEnd {
		t.Fatalf("the segment has %d bytes, and so no padding", size)
	}
	return r
}

func (r *rig) firstFileSize() int64 { return int64(len(r.contents()[r.file(1, segmentSuffix)])) }

func TestPaddingGoesWithTheLastWrite(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"sealed":    func(r *rig) { r.must(r.Roll()) },
		"restarted": (*rig).restart,
		"killed":    (*rig).kill,
		"power cut": func(r *rig) { r.crash(1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newPadded(t)
			end(r)
			r.expect(0, run{1, paddedCount + 1})
			if size := r.firstFileSize(); size != paddedEnd {
				t.Errorf("the segment has %d bytes, want %d", size, paddedEnd)
			}
		})
	}
}

func TestPaddingThatACrashBringsBackIsNoDamage(t *testing.T) {
	for seed := range uint64(20) {
		r := newPadded(t)
		r.must(r.Roll())
		r.fill(1, paddedSize)
		r.must(r.Sync())
		r.must(r.Vouch())
		r.crash(seed)
		r.expect(0, run{1, paddedCount + 2})
	}
}

func TestPaddingHidesNoDamage(t *testing.T) {
	for name, harm := range map[string]func(last []byte){
		"a flipped bit":   func(last []byte) { last[len(last)-1] ^= 1 },
		"a zeroed record": func(last []byte) { clear(last) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newPadded(t)
			r.disk.Edit(r.file(1, segmentSuffix), func(b []byte) []byte {
				harm(b[paddedEnd-stride(paddedSize) : paddedEnd])
				return b
			})
			r.kill()
			r.expect(1, run{1, paddedCount})
		})
	}
}

func TestPaddingGivesWayOnAFullDisk(t *testing.T) {
	r := newRig(t, 0)
	r.disk.SetCapacity(minPadBytes - 1)
	for range paddedCount {
		r.fill(1, paddedSize)
		r.must(r.Sync())
	}
	if size := r.firstFileSize(); size != paddedEnd {
		t.Errorf("the segment has %d bytes, want %d", size, paddedEnd)
	}
	r.expect(0, run{1, paddedCount + 1})
}

// outlistFirst seals the first segment, and follows it with more runs than the metadata lists.
func (r *rig) outlistFirst() {
	r.must(r.Roll())
	next := r.Next()
	r.fill(4*maxPromised, paddedSize)
	r.must(r.Roll())
	r.must(r.Sync())
	r.must(r.Rewrite(next, func(seq uint64) bool { return seq%2 == 0 }))
}

func TestPaddingBeforeTheListedRunsIsNoDamage(t *testing.T) {
	for seed := range uint64(20) {
		r := newPadded(t)
		r.outlistFirst()
		held := r.held()
		r.crash(seed)
		r.expect(0, held...)
	}
}

func TestAZeroedRecordBeforeTheListedRunsIsDamage(t *testing.T) {
	r := newPadded(t)
	r.outlistFirst()
	held := r.held()
	held, _ = held.remove(run{paddedCount, paddedCount + 1})
	r.disk.Edit(r.file(1, segmentSuffix), func(b []byte) []byte {
		clear(b[paddedEnd-stride(paddedSize):])
		return b
	})
	r.kill()
	r.expect(1, held...)
}
