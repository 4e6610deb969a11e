package watch

import (
	"cmp"
	"errors"
	"maps"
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
	listed time.Time // when a survey last had it
	missed bool      // it was gossip that said so, and will go on saying so while that is true
	disk   series    // of its own data, in bytes
}

var errUnlisted = errors.New("it is no longer listed")

// unlisted returns the nodes that a survey lacks, although they may hold messages.
// It forgets the others that it lacks.
func (ro roster) unlisted(r fleet.Survey, members map[string]fleet.Member) (missing fleet.Results[fleet.Stats]) {
	present := make(map[string]bool)
	for _, answer := range r.Stats {
		present[answer.Node.Name], present[answer.Node.Address] = true, true
	}
	for address, known := range ro {
		n := known.node
		left, why := members[n.Name].State == "left", errUnlisted
		if left {
			why = fleet.ErrStopped
		}
		// An older node does not say what it leaves behind.
		leftNothing := left && (n.Stats.ConfigPolicies != "" || n.Draining || n.Backlog == 0)
		switch {
		case present[n.Name] || present[address]:
		case r.At.Sub(known.listed) > missedFor, leftNothing, known.missed && len(r.Gossip()) > 0:
			delete(ro, address)
		default:
			missing = append(missing, fleet.Result[fleet.Stats]{Node: fleet.Node{Name: n.Name, Profile: n.Profile}, Err: unlistedError{why}})
		}
	}
	slices.SortFunc(missing, func(a, b fleet.Result[fleet.Stats]) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	return missing
}

// An unlistedError is the failure of a node that only the roster remembers.
type unlistedError struct{ error }

func (e unlistedError) Unwrap() error { return e.error }

// update takes in a survey. It returns the nodes, the missing ones included, and
// those of them that have an address. In r, it gives back its name to a node that
// was given by another address, and has failed.
func (ro roster) update(r fleet.Survey, members map[string]fleet.Member) (nodes []Node, known []fleet.Node) {
	nodes = make([]Node, 0, len(r.Stats))
	for i, answer := range r.Stats {
		address := cmp.Or(answer.Node.Address, answer.Node.Name)
		rec := ro[address]
		if rec == nil {
			rec = &record{node: Node{Name: answer.Node.Name, Profile: answer.Node.Profile, topics: answer.Node.Topics}}
			ro[address] = rec
		}
		if _, remembered := errors.AsType[unlistedError](answer.Err); !remembered {
			rec.listed, rec.missed = r.At, answer.Node.Address == ""
		}
		if answer.Err == nil {
			rec.observe(answer, r.At)
		}
		n := rec.node
		r.Stats[i].Node.Name = n.Name
		if answer.Node.Address != "" {
			known = append(known, fleet.Node{Name: n.Name, Address: address, Profile: n.Profile, Member: answer.Node.Member, Topics: n.topics})
		}
		if answer.Err != nil {
			n = n.missing(answer.Err.Error())
		}
		n.Gossip = members[n.Name].State
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Hostname, b.Hostname), cmp.Compare(a.Name, b.Name))
	})
	return nodes, known
}

// latestMembers returns the nsqds by name. Of several accounts of one, from
// different daemons or boots, a live one wins, and then the latest.
func latestMembers(r fleet.Survey) map[string]fleet.Member {
	views := r.SeedViews
	if len(views) == 0 {
		views = r.Views
	}
	byName := make(map[string]fleet.Member)
	for _, view := range views {
		for _, m := range view.Value.Members {
			old, seen := byName[m.HTTPAddress()]
			newer := !seen || m.State == "alive" || old.State != "alive" && m.Since.After(old.Since)
			if view.Value.Gossip && m.Role == "nsqd" && newer && (m.Self || !r.Direct) {
				byName[m.HTTPAddress()] = m
			}
		}
	}
	return byName
}

// departures returns the members that have left, and are not among the nodes.
func departures(members map[string]fleet.Member, nodes []Node) []Departure {
	list := []Departure{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if m := members[name]; m.State == "left" && !slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == name }) {
			list = append(list, Departure{name, m.Since, m.Draining})
		}
	}
	return list
}

func (rec *record) observe(answer fleet.Result[fleet.Stats], at time.Time) {
	stats := answer.Value
	n := Node{
		Name: answer.Node.Name, Profile: answer.Node.Profile, Registrations: answer.Node.Registrations,
		Health: stats.Health, StartTime: stats.StartTime, FreeBytes: stats.FreeBytes, TopicCount: len(stats.Topics),
		Backlog: stats.Unfinished(), Stats: stats, topics: make(map[string]bool),
	}
	n.MillraceVersion, n.Draining = stats.MillraceVersion, stats.Draining
	for _, t := range stats.Topics {
		n.topics[t.Name] = answer.Node.Topics[t.Name]
		n.DiskBytes += t.DiskBytes
		for _, c := range t.Channels {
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
