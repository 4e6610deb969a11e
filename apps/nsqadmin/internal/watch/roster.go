package watch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

const (
	// missedFor is how long a node that is no longer listed counts as missing.
	missedFor = 15 * time.Minute
	// diskWindow is the least time over which a disk's growth is judged.
	diskWindow = time.Minute
)

// A roster remembers nodes by address, since a lookupd forgets a dead one at once.
type roster map[string]*record

type record struct {
	node   Node      // as of its last good answer
	listed time.Time // when discovery last had it
	disk   series    // of its own data, in bytes
}

// update takes in a reading and returns the nodes, the missing ones included.
func (ro roster) update(r Reading) []Node {
	members := latestMembers(r.Members)
	nodes := make(map[string]Node)
	for _, answer := range r.Stats {
		known := ro[answer.Node.Address]
		if known == nil {
			known = &record{node: Node{Name: answer.Node.Name, Profile: answer.Node.Profile, topics: answer.Node.Topics}}
			ro[answer.Node.Address] = known
		}
		known.listed = r.At
		if answer.Err == nil {
			known.observe(answer, r.At)
			nodes[known.node.Name] = known.node
		} else {
			nodes[known.node.Name] = known.node.missing(answer.Err.Error())
		}
	}
	for address, known := range ro {
		n := known.node
		left := members[n.Name].State == "left"
		switch _, present := nodes[n.Name]; {
		case present:
		case r.At.Sub(known.listed) > missedFor, left && (n.Draining || n.Backlog == 0):
			delete(ro, address)
		case left:
			nodes[n.Name] = n.missing("it was stopped while it held messages")
		default:
			nodes[n.Name] = n.missing("it is no longer listed")
		}
	}
	for name, m := range members {
		if _, present := nodes[name]; !present && m.State == "lost" {
			nodes[name] = Node{Name: name, Profile: m.Profile}.missing("it stopped answering gossip")
		}
	}

	list := make([]Node, 0, len(nodes))
	for name, n := range nodes {
		n.Gossip = members[name].State
		list = append(list, n)
	}
	slices.SortFunc(list, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Hostname, b.Hostname), cmp.Compare(a.Name, b.Name))
	})
	return list
}

// latestMembers returns the nsqds by name. Of several accounts of one, from
// different daemons or boots, a live one wins, and then the latest.
func latestMembers(members []fleet.Member) map[string]fleet.Member {
	byName := make(map[string]fleet.Member)
	for _, m := range members {
		old, seen := byName[m.HTTPAddress()]
		if m.Role == "nsqd" && (!seen || m.State == "alive" || old.State != "alive" && m.Since.After(old.Since)) {
			byName[m.HTTPAddress()] = m
		}
	}
	return byName
}

func (rec *record) observe(answer fleet.Result[fleet.Stats], at time.Time) {
	stats := answer.Value
	n := Node{
		Name: answer.Node.Name, Profile: answer.Node.Profile, Registrations: answer.Node.Registrations,
		Health: stats.Health, StartTime: stats.StartTime, FreeBytes: stats.FreeBytes, TopicCount: len(stats.Topics),
		Stats: stats, topics: make(map[string]bool),
	}
	n.MillraceVersion, n.Draining = stats.MillraceVersion, stats.Draining
	for _, t := range stats.Topics {
		n.topics[t.Name] = answer.Node.Topics[t.Name]
		n.DiskBytes += t.DiskBytes
		n.Backlog += t.Depth
		for _, c := range t.Channels {
			n.Backlog += c.Unfinished()
			n.Clients += c.ClientCount
		}
	}
	rec.disk.add(at, n.DiskBytes, flow{}, historySpan)
	// Growth counts from the first point: a log that fills and frees segments in turn is not filling the disk.
	first := rec.disk.points[0]
	span := time.Duration(at.UnixMilli()-first.At) * time.Millisecond
	if growth := n.DiskBytes - first.Backlog; growth > 0 && span >= diskWindow && n.FreeBytes >= 0 {
		n.FullIn = math.Ceil(float64(n.FreeBytes) / float64(growth) * span.Seconds())
	}
	rec.node = n
}

// missing returns what is still known of a node that gave no figures.
func (n Node) missing(why string) Node {
	return Node{Name: n.Name, Profile: n.Profile, Error: why, FreeBytes: -1, topics: n.topics}
}
