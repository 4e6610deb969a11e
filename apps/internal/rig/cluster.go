package rig

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"testing"
)

// A Cluster is Millrace daemons that gossip with each other.
type Cluster struct {
	Name            string // keeps out strangers that reuse a dead member's port
	Lookupds, Nodes []*Daemon
}

// StartCluster starts so many nsqlookupds and nsqds, the latter with flags, and
// waits until every member lists every node.
func StartCluster(t testing.TB, lookupds, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{Name: fmt.Sprint(Name(t), "-", os.Getpid())}
	for range lookupds {
		c.Lookupds = append(c.Lookupds, Millrace.Lookupd(t, c.Join()...))
	}
	for range nodes {
		c.Nodes = append(c.Nodes, Millrace.NSQD(t, append(c.Join(), flags...)...))
	}
	c.Settle(t)
	return c
}

// Members returns the lookupds, then the nodes.
func (c *Cluster) Members() []*Daemon { return slices.Concat(c.Lookupds, c.Nodes) }

// Join returns the flags with which another daemon joins the cluster.
func (c *Cluster) Join() []string {
	flags := []string{Gossip, "--cluster-name=" + c.Name}
	for _, member := range c.Members() {
		flags = append(flags, "--join="+member.Gossip)
	}
	return flags
}

// Settle waits until every member lists exactly c.Nodes.
func (c *Cluster) Settle(t testing.TB) {
	t.Helper()
	for _, member := range c.Members() {
		member.AwaitNodes(t, c.Nodes...)
	}
}

// AwaitNodes waits until /nodes lists exactly these nodes.
func (a API) AwaitNodes(t testing.TB, nodes ...*Daemon) {
	t.Helper()
	a.awaitListed(t, "/nodes", nodes)
}

// AwaitProducers waits until /lookup lists exactly these nodes for a topic.
func (a API) AwaitProducers(t testing.TB, topic string, nodes ...*Daemon) {
	t.Helper()
	a.awaitListed(t, "/lookup?topic="+topic, nodes)
}

func (a API) awaitListed(t testing.TB, target string, nodes []*Daemon) {
	t.Helper()
	var want []string
	for _, node := range nodes {
		want = append(want, node.TCP)
	}
	slices.Sort(want)
	Eventually(t, func() error {
		var got []string
		if r := a.Get(t, target); r.Status != http.StatusNotFound {
			for _, p := range r.JSON().List("producers") {
				got = append(got, net.JoinHostPort(p.Text("broadcast_address"), strconv.FormatInt(p.Int("tcp_port"), 10)))
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("%s%s lists %q, want %q", a.URL, target, got, want)
		}
		return nil
	})
}
