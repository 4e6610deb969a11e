package node_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// neverFree is a volume that takes writes but reports no free space.
type neverFree struct{ vfs.FS }

func (neverFree) Free(string) (int64, error) { return 0, nil }

func TestMinFreeBytesOfZeroTurnsTheCheckOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newMachine(t)
		n.opts.FS, n.opts.MinFreeBytes = neverFree{n.fs}, 0
		var err error
		n.Node, err = node.Open(n.opts)
		must(t, err)
		publish := func() error { return n.PublishAtomic("t", []broker.Publish{{Count: 1, Body: []byte("abc")}}) }
		must(t, publish())
		must(t, n.Health())

		n.fs.SetCapacity(n.fs.Used())
		if err := publish(); !errors.Is(err, broker.ErrDiskFull) {
			t.Fatalf("on a disk that is really full: %v", err)
		}
	})
}
