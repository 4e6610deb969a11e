package diskqueue

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

const metaPath = testDir + "/" + MetaName

// Segments of ten messages of these sizes are scanned at Open, or have an index.
const scanned, indexed = 100, 7000

// closedLog returns a closed log of 30 messages in three segments.
func closedLog(t testing.TB, size int) *rig {
	r := newRig(t, segmentHeaderLen+10*stride(size))
	r.fill(30, size)
	r.must(r.Close())
	return r
}

func TestDamage(t *testing.T) {
	t.Parallel()
	at := func(n int64, size int) int64 { return segmentHeaderLen + n*stride(size) }
	zero := func(b []byte) []byte { clear(b); return b }
	for _, tc := range []struct {
		name   string
		harm   func(r *rig, size int)
		errors int
		aside  int
		want   runs
	}{
		{"a body", func(r *rig, size int) { r.disk.FlipBit(r.file(11, ".seg"), at(4, size)+60, 3) }, 1, 1, runs{{1, 15}, {16, 31}}},
		{"a length", func(r *rig, size int) { r.disk.FlipBit(r.file(11, ".seg"), at(4, size)+atLength, 0) }, 1, 1, runs{{1, 15}, {16, 31}}},
		{"the last record", func(r *rig, size int) { r.disk.FlipBit(r.file(21, ".seg"), at(10, size)-1, 0) }, 1, 1, runs{{1, 30}}},
		{"a segment's version", func(r *rig, _ int) { r.disk.FlipBit(r.file(11, ".seg"), 11, 1) }, 1, 1, runs{{1, 31}}},
		{"a cut in a record", func(r *rig, size int) { r.disk.Truncate(r.file(21, ".seg"), at(7, size)+50) }, 1, 1, runs{{1, 28}}},
		{"a cut between records", func(r *rig, size int) { r.disk.Truncate(r.file(11, ".seg"), at(7, size)) }, 1, 0, runs{{1, 18}, {21, 31}}},
		{"a zeroed segment", func(r *rig, _ int) { r.disk.Edit(r.file(11, ".seg"), zero) }, 1, 1, runs{{1, 11}, {21, 31}}},
		{"the first segment gone", func(r *rig, _ int) { r.must(r.disk.Remove(r.file(1, ".seg"))) }, 1, 0, runs{{11, 31}}},
		{"the last segment gone", func(r *rig, _ int) { r.must(r.disk.Remove(r.file(21, ".seg"))) }, 1, 0, runs{{1, 21}}},
		{"zeroed metadata", func(r *rig, _ int) { r.disk.Edit(metaPath, zero) }, 1, 1, runs{{1, 31}}},
		{"emptied metadata", func(r *rig, _ int) { r.disk.Truncate(metaPath, 0) }, 1, 0, runs{{1, 31}}},
		{"one slot of metadata", func(r *rig, _ int) { r.disk.FlipBit(metaPath, hintSlot+40, 0) }, 1, 1, runs{{1, 31}}},
		{"the metadata gone", func(r *rig, _ int) { r.must(r.disk.Remove(metaPath)) }, 0, 0, runs{{1, 31}}},
		{"junk after the end", func(r *rig, _ int) {
			r.disk.Edit(r.file(21, ".seg"), func(b []byte) []byte { return append(b, body(0, 99)...) })
		}, 0, 0, runs{{1, 31}}},
		{"a misplaced copy", func(r *rig, _ int) {
			r.must(vfs.WriteFile(r.disk, r.file(5, ".seg"), []byte(r.contents()[r.file(11, ".seg")])))
		}, 1, 1, runs{{1, 31}}},
	} {
		for name, size := range map[string]int{"scanned": scanned, "indexed": indexed} {
			damaged := func(t *testing.T) (*rig, uint64) {
				r := closedLog(t, size)
				tc.harm(r, size)
				return r, r.IDBase()
			}
			t.Run(tc.name+"/"+name, func(t *testing.T) {
				r, base := damaged(t)
				r.open()
				r.expect(tc.errors, tc.want...)
				if aside := r.files(asideSuffix); len(aside) != tc.aside || r.IDBase() != base || r.Next() < 31 {
					t.Fatalf("kept %v aside; id base %x, was %x; Next %d", aside, r.IDBase(), base, r.Next())
				}
				next := r.Next()
				r.fill(1, size)
				r.restart()
				r.expect(0, append(runs(nil), tc.want...).add(run{next, next + 1})...)
			})
			t.Run(tc.name+"/"+name+"/offline", func(t *testing.T) {
				r, _ := damaged(t)
				before := r.contents()
				report, err := Verify(r.disk, testDir)
				if err != nil || len(report.Damage) != tc.errors || !maps.Equal(before, r.contents()) {
					t.Fatalf("Verify = %+v, %v; want %d findings and no change", report.Damage, err, tc.errors)
				}
				_, err = Salvage(r.disk, testDir)
				r.must(err)
				if report, err = Verify(r.disk, testDir); err != nil || len(report.Damage) > 0 || len(report.Aside) != tc.aside {
					t.Fatalf("after Salvage, Verify = %+v, %v", report, err)
				}
				r.open()
				r.expect(0, tc.want...)
			})
		}
	}
}

func TestDamagedBytesAreKeptAside(t *testing.T) {
	r := closedLog(t, scanned)
	r.disk.FlipBit(r.file(1, ".seg"), 100, 0)
	r.open()
	all := r.contents()
	if want := all[r.file(1, ".seg")][segmentHeaderLen:][:stride(scanned)]; all[r.files(asideSuffix)[0]] != want {
		t.Errorf("kept %q, want %q", all[r.files(asideSuffix)[0]], want)
	}
}

func TestAnyFlipOrCut(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 2))
	pristine := closedLog(t, indexed)
	for _, name := range pristine.disk.Files() {
		size := int64(len(pristine.contents()[name]))
		for try := range 12 {
			r := &rig{t: t, disk: pristine.disk.Kill()}
			offset, mayLose := rng.Int64N(size), uint64(0)
			if try%3 == 0 {
				r.disk.Truncate(name, offset)
				mayLose = uint64((size-offset)/stride(indexed) + 1)
			} else {
				r.disk.FlipBit(name, offset, rng.IntN(8))
				mayLose = 1
			}
			errors := uint64(1)
			if !strings.HasSuffix(name, segmentSuffix) {
				mayLose = 0
			}
			if strings.HasSuffix(name, indexSuffix) {
				errors = 0
			}
			r.open()
			if lost := 30 - r.readAll().count(); lost > mayLose || r.Damaged() != errors || r.Next() < 31 {
				t.Fatalf("%s at %d: lost %d, counted %d, Next %d\n%s", name, offset, lost, r.Damaged(), r.Next(), &r.output)
			}
		}
	}
}

func TestDamagedIndexIsRebuilt(t *testing.T) {
	r := closedLog(t, indexed)
	r.disk.FlipBit(r.file(11, ".idx"), preambleLen+pointLen+3, 0)
	r.open()
	r.expect(0, run{1, 31})
	r.restart()
	r.must(r.Close())
	report, err := Verify(r.disk, testDir)
	if err != nil || report.Segments[1].Index != IndexSound {
		t.Errorf("Verify = %+v, %v", report, err)
	}
}

func TestSegmentRemovedWhileOpen(t *testing.T) {
	r := closedLog(t, indexed)
	r.open()
	r.must(r.disk.Remove(r.file(21, ".seg")))
	r.expect(1, run{1, 21})
	r.fill(1, 50)
	r.expect(1, run{1, 21}, run{31, 32})
}

func TestBodyCannotPoseAsRecord(t *testing.T) {
	r := newRig(t, 0)
	e := fragment{Entry: Entry{Count: 1, Body: []byte("impostor")}}
	lookalike := e.encode(make([]byte, e.recordLen()), placement{salt: r.salt, offset: segmentHeaderLen, first: 1})
	_, err := r.Append([]Entry{{Count: 1, Body: lookalike}})
	r.must(err)
	r.fill(1, 50)
	r.must(r.Close())
	r.disk.FlipBit(r.file(1, ".seg"), segmentHeaderLen+atLength, 0)
	r.open()
	r.expect(1, run{2, 3})
}

func TestTornTailIsCutQuietly(t *testing.T) {
	r := newRig(t, 0)
	r.fill(2, scanned)
	r.must(r.Sync())
	_, err := r.Append([]Entry{{Count: 1, Body: body(3, scanned), Joined: true}, {Count: 1, Body: body(4, scanned)}})
	r.must(err)
	r.disk.Truncate(r.file(1, ".seg"), r.Bytes()-1)
	r.kill()
	r.expect(0, run{1, 3})
	if got, want := int64(len(r.contents()[r.file(1, ".seg")])), segmentHeaderLen+2*stride(scanned); got != want {
		t.Errorf("the file has %d bytes, want %d", got, want)
	}
}

func TestHalfRemovedSegmentIsNotDamage(t *testing.T) {
	r := newRig(t, 0)
	r.fill(30, scanned)
	r.must(r.Roll())
	r.fill(1, scanned)
	r.disk.Fail(syscall.EIO, faultfs.Remove)
	if err := r.Remove(1); !errors.Is(err, syscall.EIO) {
		t.Fatalf("Remove = %v", err)
	}
	r.must(r.Sync())
	disk := r.disk
	for seed := range uint64(10) {
		r.disk = disk.Crash(seed)
		if r.open(); r.readAll().count() == 0 || r.Damaged() > 0 {
			t.Fatalf("seed %d: holds %v\n%s", seed, r.held(), &r.output)
		}
	}
}

func TestSegmentStaysWhileTheMetadataPromisesIt(t *testing.T) {
	r := newRig(t, 1<<20)
	r.fill(3, 10)
	r.must(r.Roll())
	r.restart()
	r.disk.Fail(faultfs.ErrDropped, faultfs.Sync)
	if r.Remove(1) == nil {
		t.Fatal("the failure was not reported")
	}
	r.crash(0)
	r.expect(0, run{1, 4})
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	for _, name := range []string{MetaName, fileName(21, ".seg"), fileName(21, ".idx")} {
		r := closedLog(t, indexed)
		r.disk.FlipBit(r.file(1, ".seg"), 20, 0) // would be repaired
		r.disk.Edit(testDir+"/"+name, func(b []byte) []byte {
			appendChecksum(be.AppendUint32(b[:8], formatVersion+1), 0)
			return b
		})
		before := r.contents()
		_, salvageErr := Salvage(r.disk, testDir)
		for _, err := range []error{r.tryOpen(), salvageErr} {
			if !errors.Is(err, ErrNewerFormat) || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), fmt.Sprint("version ", formatVersion+1)) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if !maps.Equal(before, r.contents()) {
			t.Errorf("%s: the directory was changed", name)
		}
	}
}

func TestInspect(t *testing.T) {
	r := closedLog(t, indexed)
	report, err := Inspect(r.disk, testDir)
	r.must(err)
	want := SegmentReport{
		Segment: Segment{First: 11, End: 21, Count: 10, Bytes: r.options.SegmentBytes, Oldest: 11, Newest: 20, Sealed: true},
		File:    "00000000000000000011.seg", Index: IndexSound,
	}
	if !report.Clean || report.Next != 31 || report.IDBase != r.IDBase() || len(report.Segments) != 3 || report.Segments[1] != want {
		t.Errorf("got %+v", report)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	r := closedLog(t, scanned)
	for _, name := range []string{"a.journal", "a.journal.tmp", "7.seg"} {
		r.must(vfs.WriteFile(r.disk, testDir+"/"+name, bytes.Repeat([]byte{1}, 99)))
	}
	before := r.contents()
	r.open()
	r.expect(0, run{1, 31})
	if r.must(r.Close()); !maps.Equal(before, r.contents()) {
		t.Error("the directory was changed")
	}
}

func TestTornWriteAfterARewriteIsNoDamage(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		r := newRig(t, 0)
		r.fill(3, 100)
		r.must(r.Sync())
		r.must(r.Roll())
		r.must(r.Rewrite(1, func(seq uint64) bool { return seq < 3 }))
		r.Unseal()
		r.fill(3, 700)
		if r.crash(seed); r.Damaged() > 0 || !r.held()[0].has(2) {
			t.Fatalf("seed %d: it holds %v\n%s", seed, r.held(), &r.output)
		}
	}
}
