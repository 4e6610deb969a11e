package fleet

import (
	"cmp"
	"maps"
	"slices"
)

// Sum adds up the topics, and their channels, over the nodes that answered.
// Both are sorted by name. Sequences, latencies and clients mean something only
// on one node, and are left out.
func Sum(results Results[Stats]) Stats {
	topics := make(map[string]Topic)
	channels := make(map[Target]Channel)
	for _, r := range results {
		for _, t := range r.Value.Topics {
			topics[t.Name] = topics[t.Name].Plus(t)
			for _, c := range t.Channels {
				key := Target{t.Name, c.Name}
				channels[key] = channels[key].Plus(c)
			}
		}
	}
	for key, c := range channels {
		t := topics[key.Topic]
		c.TopicPaused = t.Paused
		t.Channels = append(t.Channels, c)
		topics[key.Topic] = t
	}
	sum := Stats{Topics: slices.SortedFunc(maps.Values(topics), func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })}
	for _, t := range sum.Topics {
		slices.SortFunc(t.Channels, func(a, b Channel) int { return cmp.Compare(a.Name, b.Name) })
	}
	return sum
}

// A Spread counts the nodes in a sum. On one node's figures it is zero.
type Spread struct {
	NodeCount   int `json:"node_count,omitempty"`
	PausedNodes int `json:"paused_nodes,omitempty"`
}

// PartlyPaused reports whether some of the nodes are paused, and others deliver.
func (s Spread) PartlyPaused() bool { return 0 < s.PausedNodes && s.PausedNodes < s.NodeCount }

func (s Spread) withNode(paused bool) Spread {
	if s.NodeCount++; paused {
		s.PausedNodes++
	}
	return s
}

// Plus returns t with another node's counts added. It is paused if either is.
func (t Topic) Plus(o Topic) Topic {
	t.Name = o.Name
	t.Depth += o.Depth
	t.BackendDepth += o.BackendDepth
	t.Messages += o.Messages
	t.MessageBytes += o.MessageBytes
	t.DiskBytes += o.DiskBytes
	t.Segments += o.Segments
	t.Staged += o.Staged
	t.Dropped += o.Dropped
	t.Damaged += o.Damaged
	t.Unrouted += o.Unrouted
	t.UnroutedAge = min(cmp.Or(t.UnroutedAge, o.UnroutedAge), cmp.Or(o.UnroutedAge, t.UnroutedAge))
	t.Paused, t.Spread = t.Paused || o.Paused, t.withNode(o.Paused)
	t.Dead = t.Dead || o.Dead
	t.Parts = slices.Concat(t.Parts, o.Parts)
	return t
}

// Plus returns c with another node's counts added. It is paused if either is,
// and its oldest message is the older one.
func (c Channel) Plus(o Channel) Channel {
	c.Name = o.Name
	c.Depth += o.Depth
	c.BackendDepth += o.BackendDepth
	c.InFlight += o.InFlight
	c.Deferred += o.Deferred
	c.Messages += o.Messages
	c.Requeued += o.Requeued
	c.TimedOut += o.TimedOut
	c.ZoneLocal += o.ZoneLocal
	c.RegionLocal += o.RegionLocal
	c.Global += o.Global
	c.ClientCount += o.ClientCount
	c.PinnedBytes += o.PinnedBytes
	c.Dead += o.Dead
	c.Dropped += o.Dropped
	c.Damaged += o.Damaged
	c.Paused, c.Spread = c.Paused || o.Paused, c.withNode(o.Paused)
	c.OldestAge = max(c.OldestAge, o.OldestAge)
	c.DeadTopic = cmp.Or(c.DeadTopic, o.DeadTopic)
	return c
}
