package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// linkForwards builds the graph of forwarding. Only a topic that something
// forwards to can be part of a loop, so those are its nodes.
func (s *Set) linkForwards(policies []Policy) {
	s.forwards = make(map[string][]string)
	forwarders := make(map[string][]string) // channel patterns, by topic pattern
	for _, p := range policies {
		if target, err := topicName(p.Fields["forward_to"]); err == nil && target != "" && p.Channel != "" {
			s.forwards[target] = nil
			forwarders[p.Topic] = append(forwarders[p.Topic], p.Channel)
		}
	}
	byTopic := newIndex(forwarders)
	for topic := range s.forwards {
		var targets []string
		for channels := range byTopic.matching(topic) {
			for _, channel := range channels {
				// Taken as a name, a glob is matched by just those patterns that
				// cover all of it, so it stands for the channels nothing overrides.
				if c, _ := s.channel(topic, channel, false); c.ForwardTo != "" {
					targets = append(targets, c.ForwardTo)
				}
			}
		}
		slices.Sort(targets)
		s.forwards[topic] = slices.Compact(targets)
	}
	s.circuits = components(s.forwards)
}

// components numbers the strongly connected components of a graph, from 1, by
// Tarjan's algorithm.
func components(edges map[string][]string) map[string]int {
	component, order := make(map[string]int, len(edges)), make(map[string]int, len(edges))
	var open []string
	var visit func(node string) int
	visit = func(node string) (low int) {
		low = len(order) + 1
		order[node] = low
		depth := len(open)
		open = append(open, node)
		for _, next := range edges[node] {
			if order[next] == 0 {
				low = min(low, visit(next))
			} else if component[next] == 0 {
				low = min(low, order[next])
			}
		}
		if low == order[node] {
			for _, member := range open[depth:] {
				component[member] = low
			}
			open = open[:depth]
		}
		return low
	}
	for node := range edges {
		if order[node] == 0 {
			visit(node)
		}
	}
	return component
}

// loops reports whether what a topic forwards to target would come back to it.
func (s *Set) loops(topic, target string) bool {
	targets, isTarget := s.forwards[topic]
	if _, linked := slices.BinarySearch(targets, target); linked {
		return s.circuits[topic] == s.circuits[target]
	}
	// The graph leaves out a setting that wins only on a topic of dead letters.
	return isTarget && s.path(target, topic) != nil
}

// path returns the topics through which messages are forwarded from one topic
// to another, both included, or nil if they never get there.
func (s *Set) path(from, to string) []string {
	seen := make(map[string]bool)
	var walk func(topic string) []string
	walk = func(topic string) []string {
		if topic == to {
			return []string{to}
		}
		if seen[topic] {
			return nil
		}
		seen[topic] = true
		for _, next := range s.forwards[topic] {
			if rest := walk(next); rest != nil {
				return append(rest, topic)
			}
		}
		return nil
	}
	topics := walk(from)
	slices.Reverse(topics)
	return topics
}

// CheckLoops returns a [*FieldError] that spells out a loop of forward_to
// settings, if there is one. Check the set that a change would produce before
// accepting the change.
func (s *Set) CheckLoops() error {
	s = s.orEmpty()
	for _, topic := range slices.Sorted(maps.Keys(s.forwards)) {
		for _, next := range s.forwards[topic] {
			if s.loops(topic, next) {
				back := s.path(next, topic)
				return &FieldError{"forward_to", fmt.Errorf("messages would go round in a loop: %s -> %s", topic, strings.Join(back, " -> "))}
			}
		}
	}
	return nil
}
