package cluster

import (
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/ctxtime"
)

const (
	// maxPacketBytes leaves room in an Ethernet frame for memberlist's label
	// and encryption. A larger change is only hinted at, and fetched.
	maxPacketBytes = 1100
	// maxPacketChanges is more than fit in a packet, so they need not be
	// encoded to find that out.
	maxPacketChanges = 32
	// maxInbox bounds the packets that wait to be read. More are dropped.
	maxInbox = 1024
	// announcePause is the least time between announcements, which lets a
	// burst of changes share one.
	announcePause = 25 * time.Millisecond
	// repeatAfter is when the last announcement is hinted at again, for the
	// peers that lost it.
	repeatAfter = 300 * time.Millisecond
)

// A packet goes by UDP straight to a peer. It always says which version its
// sender's record has reached.
type packet struct {
	Member  string        `json:"member"`
	Version uint64        `json:"version"`
	Changes []view.Change `json:"changes,omitempty"` // the last ones up to Version
	Digest  *view.Digest  `json:"digest,omitempty"`
	Address string        `json:"address,omitempty"` // with Digest: where the sender gossips
	Bye     bool          `json:"bye,omitempty"`
	Drained bool          `json:"drained,omitempty"` // with Bye: it was draining
	Ping    bool          `json:"ping,omitempty"`    // the sender wants a packet back
	Cluster view.Lineage  `json:"cluster,omitzero"`

	Unfinished int64 `json:"unfinished,omitempty"` // with Bye: the messages that stay on its disk
}

// announce sends the changes of the member's own record to every peer.
func (m *Member) announce() {
	var p packet
	var repeat <-chan time.Time
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-repeat:
			m.broadcast(packet{Version: p.Version})
		case <-m.changed:
			p = m.takeChanges()
			m.broadcast(p)
			repeat = time.After(repeatAfter)
			ctxtime.Sleep(m.ctx, announcePause)
		}
	}
}

// takeChanges returns a packet of the changes since it was last called.
func (m *Member) takeChanges() packet {
	m.lock()
	defer m.unlock()
	p := packet{Version: m.view.OwnVersion()}
	if n := p.Version - m.announced; n <= maxPacketChanges {
		p.Changes = m.view.LastChanges(int(n))
	}
	m.announced = p.Version
	return p
}

func (m *Member) broadcast(p packet) { m.sendPacket(p, m.addresses()...) }

func (m *Member) addresses() []string {
	m.lock()
	defer m.unlock()
	addresses := make([]string, 0, len(m.peers))
	for _, p := range m.peers {
		addresses = append(addresses, p.address)
	}
	return addresses
}

// sendDigest lets one peer, chosen at random, compare its view with ours.
func (m *Member) sendDigest() {
	if all := m.addresses(); len(all) > 0 {
		m.sendDigestTo(all[rand.N(len(all))])
	}
}

func (m *Member) sendDigestTo(address string) {
	m.lock()
	p := packet{Version: m.view.OwnVersion(), Digest: new(m.view.Digest()), Address: m.opts.Node.RemoteAddress}
	m.unlock()
	m.sendPacket(p, address)
}

func (m *Member) sendPacket(p packet, addresses ...string) {
	m.lock()
	p.Member, p.Cluster = m.view.Member(), m.lineage
	m.unlock()
	b := encode(p)
	if len(b) > maxPacketBytes {
		p.Changes = nil
		b = encode(p)
	}
	for _, address := range addresses {
		_ = m.list.SendToAddress(memberlist.Address{Addr: address}, b) // as good as lost
	}
}

func (m *Member) receivePackets() {
	for {
		select {
		case <-m.ctx.Done():
			return
		case b := <-m.inbox:
			m.receivePacket(b)
		}
	}
}

func (m *Member) receivePacket(b []byte) {
	var p packet
	if json.Unmarshal(b, &p) != nil || uint64(len(p.Changes)) > p.Version {
		return
	}
	if p.Drained {
		defer m.forgetDrained(p.Member) // once it is no longer a peer
	}
	if p.Bye {
		defer m.removePeer(p.Member, Left) // after its last changes
		defer m.noteGoodbye(p.Member, p.Unfinished)
	}
	var pong packet
	var pinger string
	m.edit(func(v *view.View, now time.Time) {
		from := m.peers[p.Member]
		if from == nil {
			// It knows us and we do not know it, as after a quick restart.
			// Neither side would join the other until memberlist's next
			// push/pull, so have rejoin try it.
			if _, err := netip.ParseAddrPort(p.Address); err == nil && !m.lineage.Foreign(p.Cluster) {
				m.rememberLocked(contact{Identity: view.IdentityOf(p.Member), Address: p.Address, Seen: now})
			}
			return
		}
		if m.mergeLineageLocked(p.Cluster) != nil {
			m.expelLocked(from)
			return
		}
		from.seenAt, from.packetAt, from.pinged, from.tcpOnly = now, now, false, 0
		if p.Ping {
			pong, pinger = packet{Version: v.OwnVersion()}, from.address
		}
		v.Receive(view.Update{Member: p.Member, From: p.Version - uint64(len(p.Changes)), To: p.Version, Changes: p.Changes}, now)
		from.latest = max(from.latest, p.Version)
		from.differs = from.differs || p.Digest != nil && *p.Digest != v.Digest()
		if from.differs || from.latest > v.Version(p.Member) {
			notify(m.due)
		}
		m.checkSettledLocked()
	})
	if pinger != "" {
		m.sendPacket(pong, pinger)
	}
}

// encode returns the JSON of one of this package's own messages.
func encode[T any](message T) []byte {
	b, err := json.Marshal(message)
	if err != nil {
		panic(err) // they hold nothing that JSON cannot
	}
	return b
}
