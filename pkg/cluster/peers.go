package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

const (
	// probeEvery is how often some member is asked whether it is alive.
	probeEvery = 500 * time.Millisecond
	// maxDeparted and departedLifetime bound the members that are still
	// shown after they have gone.
	maxDeparted      = 256
	departedLifetime = time.Hour
	// leaveTimeout bounds the wait for a goodbye to spread.
	leaveTimeout = 500 * time.Millisecond
)

// A peer is another live member, and what this one has to do about it.
type peer struct {
	name    string
	address string
	latest  uint64    // the latest version of its record that it has spoken of
	differs bool      // its digest was not ours
	busy    bool      // a sync with it is running
	failed  bool      // the last one failed
	retryAt time.Time // no sync before this

	policyStatus *policyStatus // of the policies last taken from it, if any
	cutOff       bool          // it is on this side of a split, and may not have noticed yet

	seenAt   time.Time // when it joined, or last sent a packet or answered a sync
	packetAt time.Time // when its last packet came
	pinged   bool      // it has since been asked for one
	tcpOnly  int       // the syncs that it has answered since then
}

func (m *Member) startGossip() error {
	c := memberlist.DefaultLANConfig()
	c.Name = m.view.Member()
	c.Label = m.opts.Gossip.ClusterName
	c.Keyring = m.ring
	c.Transport = m.port
	c.TCPTimeout = streamTimeout
	c.ProbeInterval, c.ProbeTimeout = m.opts.probeEvery, m.opts.probeEvery/2
	c.GossipInterval, c.GossipNodes = 100*time.Millisecond, 4
	c.SuspicionMaxTimeoutMult = 2 // when few members confirm a death, wait twice as long, not 6 times
	c.EnableCompression = false   // LZW costs more than it saves on packets this small
	c.Delegate, c.Events, c.Alive = delegate{m}, delegate{m}, delegate{m}
	c.Logger = log.New(m.log, "", 0)
	list, err := memberlist.Create(c)
	if err != nil {
		return fmt.Errorf("start gossip: %w", err)
	}
	m.list = list
	m.port.serve(m.streams.Accept)
	m.wg.Go(m.receivePackets)
	m.wg.Go(m.announce)
	m.wg.Go(m.rejoin)
	for range syncWorkers {
		m.wg.Go(m.syncPeers)
	}
	m.log.Info("GOSSIP: listening on " + m.Addr().String())
	return nil
}

// advertise gives memberlist the member's lineage, if that has changed.
func (m *Member) advertise() {
	m.advertising.Lock()
	defer m.advertising.Unlock()
	m.lock()
	due := m.unadvertised && !m.left
	m.unadvertised = false
	m.unlock()
	if due {
		_ = m.list.UpdateNode(time.Nanosecond) // the news spreads whether or not we wait
	}
}

// Leave tells the cluster that this member is going, so that it is unlisted
// at once. [Member.Close] should follow.
func (m *Member) Leave() { m.goodbye.Do(m.leave) }

func (m *Member) leave() {
	m.lock()
	m.left = true
	draining := m.describeLocked(m.view.Member(), "").Draining
	m.unlock()
	if m.list == nil {
		return
	}
	m.edit((*view.View).Reassert)
	last := m.takeChanges()
	last.Bye, last.Drained = true, draining
	if m.opts.Unfinished != nil {
		last.Unfinished = m.opts.Unfinished()
	}
	m.broadcast(last)
	_ = m.list.Leave(leaveTimeout) // whoever missed it will find out by probing
}

// Members returns this member, the other live ones, and those that went
// within the last hour and have not come back, sorted by role and address.
func (m *Member) Members() []Peer {
	m.lock()
	defer m.unlock()
	members := slices.DeleteFunc(slices.Clone(m.departed), func(d Peer) bool {
		return d.State == Lost && m.view.StruckSince(string(d.ID()), d.LastSeen) // another member was told to forget it
	})
	members = append(members, m.describeLocked(m.view.Member(), m.opts.Node.RemoteAddress))
	for _, p := range m.peers {
		members = append(members, m.describeLocked(p.name, p.address))
	}
	slices.SortFunc(members, func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.GossipAddress, b.GossipAddress), cmp.Compare(a.Name, b.Name))
	})
	m.labelTokensLocked(members)
	return members
}

// describeLocked describes a live member.
func (m *Member) describeLocked(member, address string) Peer {
	about := m.view.Profile(member)
	p := Peer{
		Name: member, Role: about.Role, State: Alive, Since: m.view.JoinedAt(member),
		GossipAddress: address, Self: member == m.view.Member(), Node: about.Node,
		LastSeen: time.Now(), Capabilities: about.Capabilities,
	}
	if other := m.peers[member]; other != nil {
		p.LastSeen = other.seenAt
	}
	if m.view.Version(member) == 0 {
		p.State = Syncing
	}
	if m.port == nil {
		p.GossipAddress = ""
	}
	return p
}

func (m *Member) addPeer(member, address string) {
	m.lock()
	defer m.unlock()
	saidBye := slices.ContainsFunc(m.departed, func(d Peer) bool { return d.Name == member && d.State == Left })
	if member == m.view.Member() || m.peers[member] != nil || saidBye {
		return
	}
	now := time.Now()
	p := &peer{name: member, address: address, latest: 1, seenAt: now}
	m.peers[member] = p
	m.view.Join(member, now)
	m.departed = slices.DeleteFunc(m.departed, func(d Peer) bool { return p.sharesPlace(d.Name, d.GossipAddress) })
	if m.wait.basis != nil { // a node that was replaced is not worth waiting for after a restart
		m.book.replace(address, view.IdentityOf(member))
	}
	m.rememberLocked(contact{Identity: view.IdentityOf(member), Address: address, Seen: now})
	m.log.Info("GOSSIP: member joined", "member", member, "address", address)
	notify(m.due)
}

func (m *Member) removePeer(member string, state State) {
	m.lock()
	defer m.unlock()
	p := m.peers[member]
	if p == nil {
		// A goodbye may be read after memberlist's news of the same departure.
		if i := slices.IndexFunc(m.departed, func(d Peer) bool { return d.Name == member }); i >= 0 && state == Left {
			m.departed[i].State = Left
		}
		return
	}
	m.checkFreezeLocked(time.Now()) // while the peer still counts
	d := m.describeLocked(member, p.address)
	d.State, d.Since = state, time.Now()
	m.dropFormerBootsLocked(p)
	delete(m.peers, member)
	m.view.Part(member)
	defer m.maybeEndWaitLocked()
	m.checkSettledLocked()
	if m.hasSuccessorLocked(p) {
		return
	}
	m.rememberLocked(contact{Identity: view.IdentityOf(member), Address: p.address, Seen: d.Since})
	m.departed = append(m.departed[max(0, len(m.departed)+1-maxDeparted):], d)
	if state == Lost {
		m.log.Warn("GOSSIP: member lost", "member", member, "address", p.address)
		m.checkSplitLocked(d.Since)
	} else {
		m.log.Info("GOSSIP: member left", "member", member, "address", p.address)
	}
}

// forgetDrained drops the contact of a node that has said goodbye while
// draining, so that no later start waits for a node that was removed on purpose.
// That takes a member which is current and stays, and so knows all that it knew.
func (m *Member) forgetDrained(member string) {
	m.lock()
	defer m.unlock()
	if m.wait.basis != nil && !m.left {
		delete(m.book.contacts, view.IdentityOf(member))
		m.requestSaveLocked()
	}
}

// expelLocked drops a peer that has turned out to be of another cluster.
func (m *Member) expelLocked(p *peer) {
	delete(m.peers, p.name)
	delete(m.book.contacts, view.IdentityOf(p.name))
	m.view.Part(p.name)
	m.streams.Disconnect(p.name)
	m.requestSaveLocked()
	m.maybeEndWaitLocked()
	m.log.warnThrottled("foreign", "GOSSIP: refused a member of another cluster", "member", p.name)
}

// sharesPlace reports whether a member has the peer's identity or address, so that both can't be running.
func (p *peer) sharesPlace(member, address string) bool {
	return view.IdentityOf(member) == view.IdentityOf(p.name) || address == p.address
}

// dropFormerBootsLocked drops the boots that crashed before a peer's, and have yet to be
// missed. One would pass for the peer's successor, and be reported lost though the peer has left.
func (m *Member) dropFormerBootsLocked(gone *peer) {
	for name, p := range m.peers {
		if gone.sharesPlace(name, p.address) && p.seenAt.Before(gone.seenAt) && m.view.Version(name) > 0 &&
			m.view.Profile(name).Since < m.view.Profile(gone.name).Since {
			delete(m.peers, name)
			m.view.Part(name)
		}
	}
}

// hasSuccessorLocked reports whether a peer that has gone was a former boot of a live
// member, which may be this one.
func (m *Member) hasSuccessorLocked(gone *peer) bool {
	for _, p := range m.peers {
		if gone.sharesPlace(p.name, p.address) {
			return true
		}
	}
	return gone.sharesPlace(m.view.Member(), m.opts.Node.RemoteAddress)
}

// A delegate takes memberlist's callbacks, which run under its locks.
type delegate struct{ m *Member }

func (d delegate) NotifyJoin(n *memberlist.Node) {
	if ip, ok := netip.AddrFromSlice(n.Addr); ok {
		d.m.addPeer(n.Name, netip.AddrPortFrom(ip.Unmap(), n.Port).String())
	}
}

// NotifyUpdate may bring back a peer that was expelled, if the clusters have merged.
func (d delegate) NotifyUpdate(n *memberlist.Node) { d.NotifyJoin(n) }

// NotifyAlive keeps out the members of other clusters, of which memberlist
// hears when it talks to an address that has changed hands.
func (d delegate) NotifyAlive(n *memberlist.Node) error {
	if d.m.isForeign(n.Meta) {
		return errOtherCluster
	}
	return nil
}

func (d delegate) NodeMeta(int) []byte { return d.m.encodeLineage() }

func (d delegate) NotifyLeave(n *memberlist.Node) { d.m.removePeer(n.Name, Lost) }

func (d delegate) NotifyMsg(b []byte) {
	select {
	case d.m.inbox <- bytes.Clone(b):
	default: // digests will find what it said
	}
}

// Nothing else rides on memberlist's own messages.

func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
