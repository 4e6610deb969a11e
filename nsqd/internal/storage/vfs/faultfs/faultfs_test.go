package faultfs

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// started returns a file with one synced sector of "a", and two of "b" after it.
func started(t *testing.T) (*FS, vfs.File) {
	disk := New()
	err := vfs.WriteFile(disk, "f", sectors("a"))
	f, openErr := disk.Open("f", os.O_RDWR)
	_, writeErr := f.WriteAt(sectors("bb"), SectorSize)
	if err := errors.Join(err, openErr, writeErr); err != nil {
		t.Fatal(err)
	}
	return disk, f
}

func sectors(letters string) (b []byte) {
	for _, c := range []byte(letters) {
		b = append(b, bytes.Repeat([]byte{c}, SectorSize)...)
	}
	return b
}

// letters returns the first byte of each sector.
func letters(disk *FS) (s string) {
	b, _ := vfs.ReadFile(disk, "f")
	for sector := range slices.Chunk(b, SectorSize) {
		s += string(sector[:1])
	}
	return s
}

func TestCrashKeepsAnyPartOfWhatWasNotSynced(t *testing.T) {
	disk, _ := started(t)
	if _, err := disk.Open("unsynced", os.O_CREATE); err != nil {
		t.Fatal(err)
	}
	seen, files := map[string]bool{}, map[int]bool{}
	for seed := range uint64(200) {
		after := disk.Crash(seed)
		got := letters(after)
		if got != letters(disk.Crash(seed)) || got[0] != 'a' {
			t.Fatalf("seed %d gave %q, or gave two results", seed, got)
		}
		seen[got], files[len(after.Files())] = true, true
	}
	for _, want := range []string{"a", "ab", "abb", "a\x00b", "ab\x00"} {
		if !seen[want] {
			t.Errorf("no seed gave %q", want)
		}
	}
	if !files[1] || !files[2] {
		t.Errorf("the numbers of files were %v", files)
	}
}

func TestKillKeepsAllButSyncsNothing(t *testing.T) {
	disk, f := started(t)
	after := disk.Kill()
	if got, lost := letters(after), letters(after.Crash(0)); got != "abb" || lost != "a" {
		t.Errorf("found %q, and %q after a crash", got, lost)
	}
	if err := f.Sync(); !errors.Is(err, ErrPowerCut) {
		t.Errorf("the old process could sync: %v", err)
	}
}

func TestFailedSyncForgetsDirtyData(t *testing.T) {
	disk, f := started(t)
	disk.Fail(syscall.EIO, Sync)
	first := f.Sync()
	disk.SetFault(nil)
	if second := f.Sync(); !errors.Is(first, syscall.EIO) || second != nil {
		t.Fatalf("Sync = %v, then %v", first, second)
	}
	if got, kept := letters(disk), letters(disk.Crash(1)); got != "abb" || kept != "a\x00\x00" {
		t.Errorf("found %q, and %q after a crash", got, kept)
	}
}

func TestCapacityCutsWritesShort(t *testing.T) {
	disk, f := started(t)
	disk.SetCapacity(4 * SectorSize)
	n, err := f.WriteAt(sectors("ccc"), 2*SectorSize)
	if got := letters(disk); n != 2*SectorSize || !errors.Is(err, syscall.ENOSPC) || got != "abcc" {
		t.Errorf("WriteAt = %d, %v, leaving %q", n, err, got)
	}
}
