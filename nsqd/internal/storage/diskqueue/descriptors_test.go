package diskqueue_test

import (
	"log/slog"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func TestRemovalWithoutDescriptorsIsNotTakenForDamage(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func(fs *faultfs.FS) *diskqueue.Log {
		cache := diskqueue.NewCache(diskqueue.CacheOptions{Logger: slog.New(slog.DiscardHandler)})
		log, err := cache.Open(fs, "log", diskqueue.Options{SegmentBytes: 1 << 20, OnDamage: func() { t.Error("the log is taken to be damaged") }})
		check(err)
		return log
	}
	fs := faultfs.New()
	check(fs.Mkdir("log"))
	log := open(fs)
	for range 2 {
		_, err := log.Append([]diskqueue.Entry{{Count: 1, Body: []byte("x")}})
		check(err)
		check(log.Roll())
		check(log.Sync())
	}
	fs.Fail(syscall.EMFILE, faultfs.Open, faultfs.Write, faultfs.SyncDir)
	if log.Remove(log.Segments()[0].First) == nil {
		t.Fatal("the removal has succeeded")
	}
	next := fs.Kill()
	log.Discard()
	open(next).Discard()
}
