package cluster

import (
	"maps"
	"slices"
)

// lookupWildcard is [Member.Lookup], except that "*" stands for every topic, as
// it does on nsqlookupd.
func (m *Member) lookupWildcard(topic string) (channels []string, producers []Node, found bool) {
	if topic != "*" {
		return m.Lookup(topic)
	}
	channels, producers = []string{}, []Node{}
	byAddress := map[string]Node{}
	topics := m.Topics()
	for _, topic := range topics {
		names, nodes, _ := m.Lookup(topic)
		channels = append(channels, names...)
		for _, n := range nodes {
			byAddress[n.TCPAddress()] = n
		}
	}
	for _, address := range slices.Sorted(maps.Keys(byAddress)) {
		producers = append(producers, byAddress[address])
	}
	slices.Sort(channels)
	return slices.Compact(channels), producers, len(topics) > 0
}
