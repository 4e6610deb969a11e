package cluster

import (
	"math/rand/v2"
	"slices"
	"time"
)

// memberlist falls back on TCP for its probes, so a member whose packets are
// all lost still looks alive. This file finds such peers, and asks them over
// TCP for what their packets would have said.

const (
	// quietLimit is how long a peer may send no packet before it is asked for one.
	quietLimit = 3 * time.Second
	// blockedAfter is the number of syncs that a peer answers, and packets
	// that it does not, before UDP is said to be blocked.
	blockedAfter = 3
)

// checkUDP asks each quiet peer for a packet, and compares views with one of
// those that did not answer the last time.
func (m *Member) checkUDP(now time.Time) {
	var quiet []string
	var silent []*peer
	m.lock()
	for _, p := range m.peers {
		if now.Sub(p.packetAt) < quietLimit {
			continue
		}
		if p.pinged && !p.busy {
			silent = append(silent, p)
		}
		p.pinged, quiet = true, append(quiet, p.address)
	}
	if len(silent) > 0 {
		silent[rand.N(len(silent))].differs = true
	}
	ping, blocked := packet{Version: m.view.OwnVersion(), Ping: true}, m.udpBlockedLocked()
	m.unlock()
	m.sendPacket(ping, quiet...)
	if len(blocked) > 0 {
		m.log.warnThrottled("udp", "GOSSIP: UDP is blocked: members answer over TCP only, so news is slow. Open the gossip port for UDP too",
			"members", len(blocked), "address", blocked[0])
	}
}

// udpBlockedLocked returns, sorted, the addresses of the peers that answer
// over TCP only.
func (m *Member) udpBlockedLocked() []string {
	addresses := []string{}
	for _, p := range m.peers {
		if p.tcpOnly >= blockedAfter {
			addresses = append(addresses, p.address)
		}
	}
	slices.Sort(addresses)
	return addresses
}
