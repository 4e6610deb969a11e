package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
)

// A Profile is how a daemon describes itself.
type Profile struct {
	RemoteAddress    string `json:"remote_address"`
	Hostname         string `json:"hostname"`
	BroadcastAddress string `json:"broadcast_address"`
	TCPPort          int    `json:"tcp_port"`
	HTTPPort         int    `json:"http_port"`
	Version          string `json:"version"`
	Zone             string `json:"topology_zone,omitempty"`
	Region           string `json:"topology_region,omitempty"`
	MillraceVersion  string `json:"millrace_version"` // empty for stock NSQ
	Weight           int    `json:"weight"`
	Draining         bool   `json:"draining"`
}

// Stock reports whether the daemon is NSQ's. A Millrace node that only stock
// lookupds list looks stock too, until its [Stats] or [Info] are read.
func (p Profile) Stock() bool { return p.MillraceVersion == "" }

// HTTPAddress returns broadcast_address:http_port.
func (p Profile) HTTPAddress() string {
	return net.JoinHostPort(p.BroadcastAddress, strconv.Itoa(p.HTTPPort))
}

// A Node is a daemon to call.
type Node struct {
	Name    string // broadcast_address:http_port, as routes and people name it
	Address string // where to reach it: its name, or the address it was given by
	Profile
	Member        string          // its name in gossip; empty if no lookupd knows it that way
	Topics        map[string]bool // its topics, and whether each is tombstoned
	Registrations []string        // lookupd/remote_address, for each lookupd that lists it
}

// At returns nodes of which only the addresses are known, such as lookupds.
func At(addresses ...string) []Node {
	nodes := make([]Node, len(addresses))
	for i, addr := range addresses {
		nodes[i] = Node{Name: addr, Address: addr}
	}
	return nodes
}

// Seeds says where a cluster is: one of the lists is set.
type Seeds struct {
	Lookupds []string // daemons that list the nodes; a Millrace nsqd does too
	NSQDs    []string // the nodes themselves
	// Known stands in for the lookupds' list while none of them answers.
	Known []Node
}

// A Cluster is what discovery found.
type Cluster struct {
	Nodes    []Node   // sorted by hostname, then name
	Failures Failures // the seeds that did not answer
}

// Holding returns the nodes that have a topic, tombstoned or not.
func (c Cluster) Holding(topic string) []Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n Node) bool {
		_, has := n.Topics[topic]
		return !has
	})
}

// Find returns the node with the given name or address.
func (c Cluster) Find(name string) (Node, bool) {
	for _, n := range c.Nodes {
		if n.Name == name || n.Address == name {
			return n, true
		}
	}
	return Node{}, false
}

// Probe turns the address of any daemon into seeds: a stock nsqd stands for
// itself, and every other daemon lists its cluster.
func (c *Client) Probe(ctx context.Context, addr string) (Seeds, error) {
	_, err := c.listed(ctx, addr)
	if errors.Is(err, ErrUnsupported) {
		return Seeds{NSQDs: []string{addr}}, nil
	}
	return Seeds{Lookupds: []string{addr}}, err
}

// Discover lists the nodes. It fails only if no seed answers and none is known,
// and even then the cluster holds the failures.
func (c *Client) Discover(ctx context.Context, seeds Seeds) (Cluster, error) {
	ask, addresses := c.listed, seeds.Lookupds
	if len(addresses) == 0 {
		ask, addresses = c.itself, seeds.NSQDs
	}
	if len(addresses) == 0 {
		return Cluster{}, errors.New("there is no nsqlookupd or nsqd to ask")
	}
	answers := Each(ctx, At(addresses...), func(ctx context.Context, seed Node) ([]Node, error) {
		return ask(ctx, seed.Address)
	})
	cluster := Cluster{Failures: answers.Failures()}
	if len(cluster.Failures) == len(answers) {
		if len(seeds.Lookupds) > 0 && len(seeds.Known) > 0 {
			cluster.Nodes = slices.Clone(seeds.Known)
			return cluster, nil
		}
		return cluster, cluster.Failures.Err()
	}
	byName := make(map[string]Node)
	for _, answer := range answers {
		for _, n := range answer.Value {
			byName[n.Name] = merge(byName[n.Name], n)
		}
	}
	cluster.Nodes = slices.SortedFunc(maps.Values(byName), func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Hostname, b.Hostname), cmp.Compare(a.Name, b.Name))
	})
	return cluster, nil
}

// merge joins two listings of one node. A Millrace lookupd's says more.
func merge(a, b Node) Node {
	if a.Name == "" {
		return b
	}
	if a.Stock() && !b.Stock() {
		a.Profile = b.Profile
	}
	a.Member = cmp.Or(a.Member, b.Member)
	a.Registrations = append(a.Registrations, b.Registrations...)
	for topic, tombstoned := range b.Topics {
		a.Topics[topic] = a.Topics[topic] || tombstoned
	}
	return a
}

// listed returns the nodes that a lookupd lists.
func (c *Client) listed(ctx context.Context, addr string) ([]Node, error) {
	reply, err := get[struct {
		Producers []struct {
			Profile
			Member     string
			Topics     []string
			Tombstones []bool
		}
	}](ctx, c, addr, "/nodes", nil)
	var nodes []Node
	for _, p := range reply.Producers {
		n := Node{
			Name: p.HTTPAddress(), Address: p.HTTPAddress(), Profile: p.Profile, Member: p.Member,
			Topics: make(map[string]bool), Registrations: []string{addr + "/" + p.RemoteAddress},
		}
		for i, topic := range p.Topics {
			n.Topics[topic] = i < len(p.Tombstones) && p.Tombstones[i]
		}
		nodes = append(nodes, n)
	}
	return nodes, err
}

// itself returns the node at addr.
func (c *Client) itself(ctx context.Context, addr string) ([]Node, error) {
	info, err := c.Info(ctx, addr)
	if err != nil {
		return nil, err
	}
	stats, err := c.Stats(ctx, addr, Filter{})
	if err != nil {
		return nil, err
	}
	n := Node{Name: info.HTTPAddress(), Address: addr, Profile: info.Profile, Topics: make(map[string]bool)}
	n.Draining = stats.Draining
	for _, t := range stats.Topics {
		n.Topics[t.Name] = false
	}
	return []Node{n}, nil
}
