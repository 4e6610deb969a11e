package simulation

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// boot starts the machines, a consumer on each, and producers on the first few.
func (c *cluster) boot(producing int) {
	for i, m := range c.machines {
		c.start(m, 0)
		c.addClient(m, 200*time.Millisecond, c.newSubscriber(4).consume)
		if i < producing {
			c.addClient(m, 500*time.Millisecond, c.produce)
			c.addClient(m, 500*time.Millisecond, c.produce)
		}
	}
}

// playCluster fails the test if a script, or the audit after it, finds a promise broken.
func playCluster(t *testing.T, seed uint64, size int, script func(*cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, seed, size)
		if broken := c.run(func() { script(c); c.audit() }); len(broken) > 0 {
			t.Fatalf("%s\n\n%s", strings.Join(broken, "\n"), c.log.String())
		}
		t.Log(time.Now().Format(logTime), c.seen)
	})
}

// A seed fixes the faults and the clients' choices, but not the order of goroutines.
// MILLRACE_CLUSTER_RUNS sets the number of seeds.
func TestCluster(t *testing.T) {
	t.Parallel()
	runs, err := strconv.Atoi(cmp.Or(os.Getenv("MILLRACE_CLUSTER_RUNS"), "18"))
	if err != nil {
		t.Fatal(err)
	}
	for seed := range runs {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			playCluster(t, uint64(seed), 3+seed%3, func(c *cluster) {
				c.boot(oneOf(c.rng, 1, 1, 2, 3))
				c.linger(time.Second)
				for round := 0; round < 3 && len(c.violations) == 0; round++ {
					if c.suffer(); round == 0 || c.rng.IntN(3) == 0 {
						c.takeBackups()
					}
				}
			})
		})
	}
}

func TestClusterStruckAtEachStepOfAReplacement(t *testing.T) {
	t.Parallel()
	for i, step := range changeSteps {
		for _, whom := range []reach{itself, others, everyone} {
			t.Run(fmt.Sprint(step, "/", whom), func(t *testing.T) {
				playCluster(t, uint64(i), 3, func(c *cluster) {
					c.boot(1)
					c.sleep(time.Second)
					c.settle()
					m := c.machines[i%len(c.machines)]
					c.wipe(m)
					c.start(m, 0)
					if !c.setTrap(step, 1, whom, powerCut)(patience) {
						c.violatef("no node has logged %q", step)
					}
					c.relieve()
				})
			})
		}
	}
}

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
func wantCaught(t *testing.T, wrapDisk func(*machine) vfs.FS, script func(c *cluster, publish func(), plant bool)) {
	for _, plant := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, 0, 3)
			c.wrapDisk = wrapDisk
			publish := func() {
				c.publish(c.machines[0].process, c.newBatch(mail.topic, 1, 10, []route{mail, unread}), broker.PublishOptions{})
			}
			broken := strings.Join(c.run(func() {
				c.startAll()
				publish()
				c.settle()
				script(c, publish, plant)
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
	}, func(c *cluster, publish func(), plant bool) {
		lying.Store(plant)
		publish()
		c.endAll(powerCut)
		lying.Store(false)
		for _, m := range c.machines {
			m.fs = m.fs.Crash(0)
		}
		for _, m := range c.machines[1:] {
			c.start(m, 0)
		}
		c.sleep(3 * time.Second) // they elect one of them
	})
}

func TestLeaderThatAnswersBeforeTheCommitIsCaught(t *testing.T) {
	t.Parallel()
	wantCaught(t, plainDisk, func(c *cluster, publish func(), plant bool) {
		c.hasty = plant
		c.network.Isolate(c.machines[0].id)
		publish()
		c.sleep(4 * time.Second) // the others elect one of them, and give up its streams
	})
}
