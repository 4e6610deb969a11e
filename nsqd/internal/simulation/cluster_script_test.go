package simulation

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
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

// clusterSeeds returns how many seeds to play: MILLRACE_CLUSTER_RUNS, or else the usual number.
func clusterSeeds(t *testing.T, usual int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv("MILLRACE_CLUSTER_RUNS"), strconv.Itoa(usual)))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// A seed fixes the faults and the clients' choices, but not the order of goroutines.
func TestCluster(t *testing.T) {
	t.Parallel()
	for seed := range clusterSeeds(t, 12) {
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
