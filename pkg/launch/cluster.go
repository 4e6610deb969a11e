package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A Cluster starts daemons that find each other. To disturb one, call the
// methods of its [Daemon]. Calls that add or remove a member must not overlap
// with any other call on the cluster.
type Cluster struct {
	// Name is the members' --cluster-name, which keeps out strangers that reuse
	// a dead member's port. If it is "", they do not gossip: nodes register
	// with each lookupd, as stock NSQ's must.
	Name string

	// Dir holds a data directory for each node whose config names none.
	Dir string

	// Lookupds and Nodes are the members, running or not, oldest first.
	Lookupds, Nodes []*Daemon

	nodesAdded, lookupdsAdded int // to name them
}

// AddLookupd starts an nsqlookupd as a member.
func (c *Cluster) AddLookupd(ctx context.Context, config Config) (*Daemon, error) {
	c.lookupdsAdded++
	config.Name = fmt.Sprint("nsqlookupd-", c.lookupdsAdded)
	return c.add(ctx, &c.Lookupds, config)
}

// AddNode starts an nsqd as a member, and makes its data directory if need be.
func (c *Cluster) AddNode(ctx context.Context, config Config) (*Daemon, error) {
	c.nodesAdded++
	config.Name = fmt.Sprint("nsqd-", c.nodesAdded)
	config.DataPath = cmp.Or(config.DataPath, filepath.Join(c.Dir, config.Name))
	if err := os.MkdirAll(config.DataPath, 0o700); err != nil {
		return nil, err
	}
	if !c.gossips() {
		for _, lookupd := range c.Lookupds {
			config.Args = append(slices.Clip(config.Args), "--lookupd-tcp-address="+lookupd.Addr(TCP))
		}
	}
	return c.add(ctx, &c.Nodes, config)
}

func (c *Cluster) add(ctx context.Context, members *[]*Daemon, config Config) (*Daemon, error) {
	config.Args = append(c.Join(), config.Args...)
	if c.gossips() && !slices.Contains(config.Listeners, Gossip) {
		config.Listeners = append(config.listeners(), Gossip)
	}
	d, err := Start(ctx, config)
	if err == nil {
		*members = append(*members, d)
	}
	return d, err
}

func (c *Cluster) gossips() bool { return c.Name != "" }

// Join returns the flags with which a daemon joins the gossip, if there is any.
// The seeds are the lookupds or, in a cluster without one, the nodes.
func (c *Cluster) Join() []string {
	if !c.gossips() {
		return nil
	}
	seeds := c.Lookupds
	if len(seeds) == 0 {
		seeds = c.Nodes
	}
	flags := []string{"--cluster-name=" + c.Name}
	for _, seed := range seeds {
		flags = append(flags, "--join="+seed.Addr(Gossip))
	}
	return flags
}

// Members returns the lookupds, then the nodes.
func (c *Cluster) Members() []*Daemon { return slices.Concat(c.Lookupds, c.Nodes) }

// Remove kills a member, and takes it out of the cluster. Its data stays.
func (c *Cluster) Remove(d *Daemon) {
	d.Kill()
	same := func(member *Daemon) bool { return member == d }
	c.Lookupds, c.Nodes = slices.DeleteFunc(slices.Clone(c.Lookupds), same), slices.DeleteFunc(slices.Clone(c.Nodes), same)
}

// Settle waits until each member that keeps a list of nodes lists exactly c.Nodes.
func (c *Cluster) Settle(ctx context.Context) error {
	listers := c.Lookupds
	if c.gossips() {
		listers = c.Members()
	}
	for _, d := range listers {
		if err := d.AwaitListed(ctx, "/nodes", c.Nodes); err != nil {
			return err
		}
	}
	return nil
}
