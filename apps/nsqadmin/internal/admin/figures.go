package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// place holds the keys that NSQ's API adds to a topic or channel.
type place struct {
	Node        string `json:"node"` // * when summed
	Hostname    string `json:"hostname"`
	MemoryDepth int64  `json:"memory_depth"`
	Delivered   int64  `json:"delivery_msg_count,omitempty"`
}

type topicFigures struct {
	place
	fleet.Topic
	Nodes    []topicFigures   `json:"nodes"`
	Channels []channelFigures `json:"channels"`
	Latency  latency          `json:"e2e_processing_latency"`
}

type channelFigures struct {
	place
	fleet.Channel
	TopicName string           `json:"topic_name"`
	Nodes     []channelFigures `json:"nodes"`
	Clients   []clientFigures  `json:"clients"`
	Latency   latency          `json:"e2e_processing_latency"`
}

type clientFigures struct {
	fleet.Consumer
	Node       string        `json:"node"`
	Connected  time.Duration `json:"connected"`
	NodeRegion string        `json:"node_topology_region,omitempty"`
	NodeZone   string        `json:"node_topology_zone,omitempty"`
}

// topicOn describes a topic on one node.
func topicOn(n fleet.Node, t fleet.Topic, now time.Time) topicFigures {
	topic := topicFigures{
		place: place{Node: n.Name, Hostname: n.Hostname, MemoryDepth: t.Depth - t.BackendDepth},
		Topic: t, Channels: []channelFigures{}, Latency: newLatency(t.Latency, t.Name, "", n.Name),
	}
	for _, c := range t.Channels {
		channel := channelFigures{
			place:   place{n.Name, n.Hostname, c.Depth - c.BackendDepth, c.ZoneLocal + c.RegionLocal + c.Global},
			Channel: c, TopicName: t.Name, Clients: []clientFigures{}, Latency: newLatency(c.Latency, t.Name, c.Name, n.Name),
		}
		for _, client := range c.Clients {
			connected := now.Sub(time.Unix(client.ConnectTime, 0)).Truncate(time.Second)
			channel.Clients = append(channel.Clients, clientFigures{client, n.Name, max(0, connected), n.Region, n.Zone})
		}
		slices.SortFunc(channel.Clients, func(a, b clientFigures) int {
			return cmp.Or(cmp.Compare(a.Hostname, b.Hostname), cmp.Compare(a.RemoteAddress, b.RemoteAddress))
		})
		topic.Delivered += channel.Delivered
		topic.Channels = append(topic.Channels, channel)
	}
	return topic
}

// sumTopic adds up a topic over the nodes that have it.
func sumTopic(name string, stats fleet.Results[fleet.Stats], now time.Time) topicFigures {
	sum := topicFigures{place: place{Node: "*"}, Channels: []channelFigures{}, Latency: latency{Topic: name, Host: "*"}}
	for _, r := range stats {
		t, found := r.Value.Topic(name)
		if !found {
			continue
		}
		part := topicOn(r.Node, t, now)
		sum.place, sum.Topic = sum.plus(part.place), sum.Plus(t)
		sum.Nodes = append(sum.Nodes, part)
		sum.Latency.add(part.Latency)
		for _, c := range part.Channels {
			i, found := slices.BinarySearchFunc(sum.Channels, c.Name, func(c channelFigures, name string) int { return cmp.Compare(c.Name, name) })
			if !found {
				sum.Channels = slices.Insert(sum.Channels, i, channelFigures{
					place: place{Node: "*"}, TopicName: name, Clients: []clientFigures{},
					Latency: latency{Topic: name, Channel: c.Name, Host: "*"},
				})
			}
			sum.Channels[i].add(c)
		}
	}
	return sum
}

func (c *channelFigures) add(part channelFigures) {
	c.place, c.Channel = c.plus(part.place), c.Plus(part.Channel)
	c.Nodes, c.Clients = append(c.Nodes, part), append(c.Clients, part.Clients...)
	c.Latency.add(part.Latency)
}

func (p place) plus(o place) place {
	p.MemoryDepth += o.MemoryDepth
	p.Delivered += o.Delivered
	return p
}

type latency struct {
	Count       int64        `json:"count"`
	Percentiles []percentile `json:"percentiles"`
	Topic       string       `json:"topic"`
	Channel     string       `json:"channel"`
	Host        string       `json:"host"`
}

// A percentile is the spread, over the nodes, of the latency at one quantile.
type percentile struct {
	Quantile float64  `json:"quantile"`
	Value    *float64 `json:"value,omitempty"` // on one node only
	Min      float64  `json:"min"`
	Max      float64  `json:"max"`
	Average  float64  `json:"average"`
	Count    int64    `json:"count"`
}

func newLatency(l fleet.Latency, topic, channel, host string) latency {
	out := latency{Count: l.Count, Topic: topic, Channel: channel, Host: host}
	for _, p := range l.Percentiles {
		out.Percentiles = append(out.Percentiles, percentile{p.Quantile, &p.Value, p.Value, p.Value, p.Value, l.Count})
	}
	return out
}

// add takes in one node's latency. A node without samples moves no figure.
func (l *latency) add(part latency) {
	l.Count += part.Count
	for _, p := range part.Percentiles {
		p.Value = nil
		i := slices.IndexFunc(l.Percentiles, func(q percentile) bool { return q.Quantile == p.Quantile })
		switch {
		case i < 0:
			l.Percentiles = append(l.Percentiles, p)
		case l.Percentiles[i].Count == 0:
			l.Percentiles[i] = p
		case p.Count > 0:
			sum := &l.Percentiles[i]
			sum.Count += p.Count
			sum.Min, sum.Max = min(sum.Min, p.Min), max(sum.Max, p.Max)
			sum.Average += (p.Average - sum.Average) * float64(p.Count) / float64(sum.Count)
		}
	}
}
