package view

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/replication"
)

// twinLimit is how long a new member hides an older one of the same identity.
// A former boot is found dead well before; one that is still alive runs on a
// copy of the data directory, and hiding it would strand its messages.
const twinLimit = 30 * time.Second

// A listed is an nsqd that clients are told of.
type listed struct {
	*slot
	member string // empty for a V1 node
	rank   int    // the lowest of those at one address is listed
}

func (l listed) hasCopy(volume string) bool {
	return slices.ContainsFunc(l.Copies, func(c replication.Copy) bool { return c.Volume == volume })
}

// listed returns one node for each client address, sorted. A member's word
// on itself comes before a V1 connection to this member, that before one to
// another member, and a newer start or connection before an older.
func (v *View) listed() []listed {
	if v.roster != nil {
		return v.roster
	}
	all := []listed{}
	for member, r := range v.records {
		for n, s := range r.slots {
			switch {
			case s.Role != NSQD || s.Inactive || s.Node.TCPPort == 0:
			case n == SelfSlot:
				all = append(all, listed{s, member, 0})
			case r == v.own:
				all = append(all, listed{s, "", 1})
			default:
				all = append(all, listed{s, "", 2})
			}
		}
	}
	byAddress := func(a, b listed) int {
		return cmp.Or(cmp.Compare(a.Node.BroadcastAddress, b.Node.BroadcastAddress), cmp.Compare(a.Node.TCPPort, b.Node.TCPPort))
	}
	slices.SortFunc(all, func(a, b listed) int {
		return cmp.Or(byAddress(a, b), cmp.Compare(a.rank, b.rank), cmp.Compare(b.Since, a.Since))
	})
	v.roster = slices.CompactFunc(all, func(a, b listed) bool { return byAddress(a, b) == 0 })
	return v.roster
}

// current is listed without the former boots of nodes that have moved.
func (v *View) current(now time.Time) []listed {
	newest := map[string]Stamp{}
	for member, r := range v.records {
		if now.Sub(v.joined[member]) < twinLimit {
			id := IdentityOf(member)
			newest[id] = max(newest[id], r.self().Since)
		}
	}
	return slices.DeleteFunc(slices.Clone(v.listed()), func(l listed) bool {
		return l.member != "" && l.Since < newest[IdentityOf(l.member)]
	})
}

// hidden reports whether a recent purge overrules a holding.
func (v *View) hidden(topic string, h *holding, now time.Time) bool {
	p := v.table.purge(topic, h.channel)
	return h.since <= p.Stamp && p.younger(grace, now)
}

// holding returns what clients may know of a topic on a node.
func (v *View) holding(l listed, topic string, now time.Time) (Holding, bool) {
	list := l.topics[topic]
	if len(list) == 0 || v.hidden(topic, list[0], now) {
		return Holding{}, false
	}
	out := Holding{Topic: topic}
	for _, h := range list[1:] {
		if !v.hidden(topic, h, now) {
			out.Channels = append(out.Channels, h.channel)
		}
	}
	// A tombstone does not outlast the holding that it was set on.
	e, ok := v.table.get(kindTombstone, topic, l.Node.HTTPAddress())
	if ok && e.Stamp > list[0].since && e.younger(e.Lifetime, now) {
		out.TombstonedAt = e.seen.time()
	}
	return out, true
}

func (e Entry) names(now time.Time) bool {
	return e.Kind == kindName && !e.Deleted && !e.expired(now)
}

// Lookup returns a topic's channels and the nodes that clients should read it
// from, both sorted and never nil, and reports whether the topic is known.
// If the topic has a home, those include every node with a copy of that volume.
func (v *View) Lookup(topic, home string, now time.Time) (channels []string, producers []Node, found bool) {
	channels, producers = []string{}, []Node{}
	for _, e := range v.table.byTopic[topic] {
		if !e.names(now) {
			continue
		}
		found = true
		if e.Sub != "" {
			channels = append(channels, e.Sub)
		}
	}
	for _, l := range v.current(now) {
		h, holds := v.holding(l, topic, now)
		found = found || holds
		channels = append(channels, h.Channels...)
		if holds && h.TombstonedAt.IsZero() || !holds && l.hasCopy(home) {
			producers = append(producers, l.Node)
		}
	}
	if !found {
		producers = producers[:0]
	}
	slices.Sort(channels)
	return slices.Compact(channels), producers, found
}

// Topics returns the known topics, sorted and never nil.
func (v *View) Topics(now time.Time) []string {
	set := map[string]bool{}
	for e := range v.table.all() {
		if e.names(now) {
			set[e.Topic] = true
		}
	}
	for _, l := range v.current(now) {
		for topic, list := range l.topics {
			if !set[topic] && !v.hidden(topic, list[0], now) {
				set[topic] = true
			}
		}
	}
	topics := slices.AppendSeq(make([]string, 0, len(set)), maps.Keys(set))
	slices.Sort(topics)
	return topics
}

// V1Nodes returns the listed nodes that are known only through V1 registration.
func (v *View) V1Nodes() (nodes []Node) {
	for _, l := range v.listed() {
		if l.member == "" {
			nodes = append(nodes, l.Node)
		}
	}
	return nodes
}

// Nodes returns every live nsqd once, sorted by address.
func (v *View) Nodes(now time.Time) []Listing {
	var out []Listing
	for _, l := range v.current(now) {
		listing := Listing{Node: l.Node, Member: l.member}
		for _, topic := range slices.Sorted(maps.Keys(l.topics)) {
			if h, ok := v.holding(l, topic, now); ok {
				listing.Holdings = append(listing.Holdings, h)
			}
		}
		out = append(out, listing)
	}
	return out
}
