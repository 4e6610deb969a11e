package main

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/replication"
)

// A trio is an nsqlookupd and three nsqds that replicate every topic. Load
// goes to the first node, whose volume the others hold copies of.
type trio struct {
	launch.Cluster
	trial *trial
	nodes []*nsqd
}

// startTrio starts the trial's cluster, with the lookupd that is beside its nsqd.
func (t *trial) startTrio() (*trio, error) {
	ctx, cancel := context.WithTimeout(t.ctx, startTimeout)
	defer cancel()
	c := &trio{Cluster: launch.Cluster{Name: filepath.Base(t.dir), Dir: t.dir}, trial: t}
	program := t.programs[millrace]
	lookupd, err := c.AddLookupd(ctx, launch.Config{Path: filepath.Join(filepath.Dir(program), "nsqlookupd")})
	if err != nil {
		return nil, err
	}
	t.adopt(lookupd.Kill)
	for range replication.Copies {
		node, err := c.AddNode(ctx, launch.Config{Path: program})
		if err != nil {
			return nil, err
		}
		c.nodes = append(c.nodes, t.adoptNSQD(node))
	}
	t.log = c.nodes[0].Log
	if err := c.Settle(ctx); err != nil {
		return nil, err
	}
	if _, err := c.nodes[0].call("PUT", "/policy?topic=*", `{"replicas":3}`); err != nil {
		return nil, err
	}
	if _, err := c.nodes[0].call("POST", "/pub?topic=founding", "The first publish founds the volume."); err != nil {
		return nil, err
	}
	return c, c.AwaitWhole(ctx)
}

// rig sets f up on the first node.
func (c *trio) rig(f flow) (*rig, error) { return f.rig(c.trial, c, c.nodes[0].raw()) }

// lose kills a node, and takes it out of the cluster.
func (c *trio) lose(n *nsqd) {
	c.Remove(n.Daemon)
	c.nodes = slices.DeleteFunc(c.nodes, func(other *nsqd) bool { return other == n })
}

func (c *trio) pids() (pids []int) {
	for _, n := range c.nodes {
		pids = append(pids, n.PID())
	}
	return pids
}

func (c *trio) declare(topic string, channels ...string) error {
	return c.nodes[0].declare(topic, channels...)
}

func (c *trio) backlog() (sum backlog, err error) {
	for _, n := range c.nodes {
		b, err := n.backlog()
		if err != nil {
			return sum, err
		}
		sum.add(b)
	}
	return sum, nil
}
