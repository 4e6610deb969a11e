package rig

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"testing"

	"github.com/millrace/millrace/pkg/launch"
)

// A Cluster is a [launch.Cluster] whose members end with the test.
type Cluster struct {
	Name            string // "" for stock NSQ, which does not gossip
	Lookupds, Nodes []*Daemon

	kit       Kit
	processes *launch.Cluster
}

// StartCluster is [Kit.Cluster] for Millrace.
func StartCluster(t testing.TB, lookupds, nodes int, flags ...string) *Cluster {
	t.Helper()
	return Millrace.Cluster(t, lookupds, nodes, flags...)
}

// Cluster starts so many nsqlookupds and nsqds, the latter with flags, and
// waits until they have settled.
func (k Kit) Cluster(t testing.TB, lookupds, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{kit: k}
	if k != Stock {
		c.Name = fmt.Sprint(Name(t), "-", os.Getpid())
	}
	c.processes = &launch.Cluster{Name: c.Name}
	for range lookupds {
		c.AddLookupd(t)
	}
	for range nodes {
		c.AddNode(t, launch.Config{Args: flags})
	}
	c.Settle(t)
	return c
}

// AddLookupd starts another nsqlookupd.
func (c *Cluster) AddLookupd(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	d := c.kit.startWith(t, c.processes.AddLookupd, "nsqlookupd", launch.Config{Args: flags})
	c.Lookupds = append(c.Lookupds, d)
	return d
}

// AddNode starts another nsqd, and does not wait for the others to list it.
func (c *Cluster) AddNode(t testing.TB, config launch.Config) *Daemon {
	t.Helper()
	d := c.kit.startWith(t, c.processes.AddNode, "nsqd", config)
	c.Nodes = append(c.Nodes, d)
	return d
}

// Remove kills a member, and takes it out of the cluster.
func (c *Cluster) Remove(d *Daemon) {
	c.processes.Remove(d.Process)
	same := func(member *Daemon) bool { return member == d }
	c.Lookupds, c.Nodes = slices.DeleteFunc(slices.Clone(c.Lookupds), same), slices.DeleteFunc(slices.Clone(c.Nodes), same)
}

// Members returns the lookupds, then the nodes.
func (c *Cluster) Members() []*Daemon { return slices.Concat(c.Lookupds, c.Nodes) }

// Join returns the flags with which a daemon that c did not start joins it.
func (c *Cluster) Join() []string { return c.processes.Join() }

// Settle waits until the members list exactly c.Nodes.
func (c *Cluster) Settle(t testing.TB) {
	t.Helper()
	Must(t, c.processes.Settle(patiently(t)))
}

// AwaitWhole waits until every replicated volume has all its copies in step.
func (c *Cluster) AwaitWhole(t testing.TB) {
	t.Helper()
	Must(t, c.processes.AwaitWhole(patiently(t)))
}

// AwaitNodes waits until /nodes lists exactly these nodes.
func (d *Daemon) AwaitNodes(t testing.TB, nodes ...*Daemon) {
	t.Helper()
	d.awaitListed(t, "/nodes", nodes)
}

// AwaitProducers waits until /lookup lists exactly these nodes for a topic.
func (d *Daemon) AwaitProducers(t testing.TB, topic string, nodes ...*Daemon) {
	t.Helper()
	d.awaitListed(t, "/lookup?topic="+url.QueryEscape(topic), nodes)
}

func (d *Daemon) awaitListed(t testing.TB, target string, nodes []*Daemon) {
	t.Helper()
	var processes []*launch.Daemon
	for _, node := range nodes {
		processes = append(processes, node.Process)
	}
	Must(t, d.Process.AwaitListed(patiently(t), target, processes))
}
