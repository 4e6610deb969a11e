package simulation

import (
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// manyElections is time enough to elect a leader, even if the vote splits again and again.
const manyElections = 20 * time.Second

// A lyingDisk reports fsyncs of Raft logs that it has not done, while lying is set.
type lyingDisk struct {
	vfs.FS
	lying *atomic.Bool
}

type lyingFile struct {
	vfs.File
	lying *atomic.Bool
}

func (d lyingDisk) Open(name string, flag int) (vfs.File, error) {
	f, err := d.FS.Open(name, flag)
	if err != nil || path.Base(path.Dir(name)) != replica.LogDir {
		return f, err
	}
	return lyingFile{f, d.lying}, nil
}

func (f lyingFile) Sync() error {
	if f.lying.Load() {
		return nil
	}
	return f.File.Sync()
}

// wantCaught plays a script twice on three nodes, the first of which has founded a
// volume. The audit must find a loss if, and only if, the script plants its fault.
func wantCaught(t *testing.T, wrapDisk func(*machine) vfs.FS, script func(c *cluster, plant bool)) {
	for _, plant := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, 0, 3)
			c.wrapDisk = wrapDisk
			broken := strings.Join(c.run(func() {
				c.startAll()
				c.publishToFirst(1, mail, unread)
				c.settle()
				script(c, plant)
				c.relieve()
				c.audit()
			}), "\n")
			if plant && !strings.Contains(broken, "has lost <orders 1>") || !plant && broken != "" {
				t.Errorf("planted: %t, and found: %q\n%s", plant, broken, c.log.String())
			}
		})
	}
}

func TestFollowerThatAnswersBeforeItsFsyncIsCaught(t *testing.T) {
	t.Parallel()
	var lying atomic.Bool
	wantCaught(t, func(m *machine) vfs.FS {
		if m.name == "a" {
			return m.fs
		}
		return lyingDisk{m.fs, &lying}
	}, func(c *cluster, plant bool) {
		lying.Store(plant)
		c.publishToFirst(1, mail, unread)
		c.cutAllPower()
		lying.Store(false)
		for _, m := range c.machines[1:] {
			c.start(m, 0)
		}
		c.sleep(manyElections) // they elect one of them
	})
}

func TestLeaderThatAnswersBeforeTheCommitIsCaught(t *testing.T) {
	t.Parallel()
	wantCaught(t, plainDisk, func(c *cluster, plant bool) {
		c.hasty = plant
		c.network.Isolate(c.machines[0].id)
		c.publishToFirst(1, mail, unread)
		c.sleep(manyElections) // the others elect one of them, and give up its streams
	})
}
