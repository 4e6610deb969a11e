package journal_test

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func TestSyncWritesAgainWhatAnEarlierProcessFailedToSync(t *testing.T) {
	disk, delta := faultfs.New(), bytes.Repeat([]byte("delta"), 500)
	f := journal.New(disk, "/j", journal.Topic)
	if err := errors.Join(f.Replace(slices.Values([][]byte{delta})), f.Append(delta), f.Append(delta)); err != nil {
		t.Fatal(err)
	}
	disk.Fail(syscall.EIO, faultfs.Sync)
	if f.Close() == nil {
		t.Fatal("the sync did not fail")
	}
	disk = disk.Kill()
	for _, when := range []string{"after the stop", "after a power cut"} {
		frames := 0
		f, _, err := journal.Open(disk, "/j", journal.Topic, func([]byte) error { frames++; return nil })
		if err == nil {
			err = f.Sync()
		}
		if err != nil || frames != 3 {
			t.Fatalf("%s: %d frames, and error %v", when, frames, err)
		}
		disk = disk.Crash(0)
	}
}
