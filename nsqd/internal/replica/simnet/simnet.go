// Package simnet is a cluster for tests. Its streams live in memory and behave
// like TCP on a network that delays and partitions. It works under fake time.
package simnet

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/millrace/millrace/nsqd/internal/replica"
)

// A Network connects members. Its zero value is not usable.
type Network struct {
	mu      sync.Mutex
	changed *sync.Cond
	members map[string]*Member
	cuts    map[link]bool
	delay   time.Duration
}

// A link is one direction between two nodes.
type link struct{ from, to string }

// New returns a network without members, delay or cuts.
func New() *Network {
	n := &Network{members: make(map[string]*Member), cuts: make(map[link]bool)}
	n.changed = sync.NewCond(&n.mu)
	return n
}

func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.changed.Broadcast()
}

// SetDelay sets how long bytes that are written from now on are under way.
func (n *Network) SetDelay(d time.Duration) { n.change(func() { n.delay = d }) }

// Cut holds back all that one node sends to another.
func (n *Network) Cut(from, to string) { n.change(func() { n.cuts[link{from, to}] = true }) }

// Isolate cuts a node off from the present members, both ways.
func (n *Network) Isolate(node string) {
	n.change(func() {
		for other := range n.members {
			n.cuts[link{node, other}], n.cuts[link{other, node}] = true, true
		}
	})
}

// Heal ends every cut.
func (n *Network) Heal() { n.change(func() { clear(n.cuts) }) }

// A Member is one run of a node's process. It is a [replica.Cluster].
type Member struct {
	network *Network
	node    replica.Node
	accept  func(net.Conn, string)
	conns   map[*conn]bool
	gone    bool
}

// Join adds a member, which refuses streams until Serve.
func (n *Network) Join(node replica.Node) *Member {
	m := &Member{network: n, node: node, conns: make(map[*conn]bool)}
	n.change(func() { n.members[node.ID] = m })
	return m
}

// Serve has each stream to the member given to accept, on a new goroutine.
func (m *Member) Serve(accept func(conn net.Conn, from string)) {
	m.network.change(func() { m.accept = accept })
}

// Announce changes what the others see of the member.
func (m *Member) Announce(edit func(*replica.Node)) { m.network.change(func() { edit(&m.node) }) }

// Reset ends the member's streams, and tells their other ends.
func (m *Member) Reset() {
	m.network.change(func() {
		for c := range m.conns {
			c.closeLocked(syscall.ECONNRESET)
		}
	})
}

// Kill ends the member as its process's death would.
func (m *Member) Kill() {
	m.network.change(m.leaveLocked)
	m.Reset()
}

// Vanish ends the member as a power cut would: nobody is told.
func (m *Member) Vanish() {
	m.network.change(func() {
		m.leaveLocked()
		for c := range m.conns {
			c.closeLocked(nil)
		}
	})
}

func (m *Member) leaveLocked() {
	if m.gone = true; m.network.members[m.node.ID] == m {
		delete(m.network.members, m.node.ID)
	}
}

// Self implements [replica.Cluster].
func (m *Member) Self() replica.Node {
	m.network.mu.Lock()
	defer m.network.mu.Unlock()
	return m.node
}

// Nodes implements [replica.Cluster]. It lists those that the member can hear.
func (m *Member) Nodes() (nodes []replica.Node) {
	n := m.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, other := range n.members {
		if id != m.node.ID && !n.cuts[link{id, m.node.ID}] {
			nodes = append(nodes, other.node)
		}
	}
	slices.SortFunc(nodes, func(a, b replica.Node) int { return cmp.Compare(a.ID, b.ID) })
	return nodes
}

// Dial implements [replica.Cluster].
func (m *Member) Dial(ctx context.Context, node string) (net.Conn, error) {
	n, out, back := m.network, link{m.Self().ID, node}, link{node, m.Self().ID}
	defer context.AfterFunc(ctx, func() { n.change(func() {}) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	for ctx.Err() == nil && (n.cuts[out] || n.cuts[back]) {
		n.changed.Wait()
	}
	other := n.members[node]
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if m.gone || other == nil || other.accept == nil {
		return nil, syscall.ECONNREFUSED
	}
	near, far := newConn(m, out), newConn(other, back)
	near.other, far.other = far, near
	go other.accept(far, out.from)
	return near, nil
}
