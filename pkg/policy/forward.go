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
	var forwarders []Policy
	for _, p := range policies {
		if target, err := topicName(p.Fields["forward_to"]); err == nil && target != "" && p.Channel != "" {
			s.forwards[target] = nil
			forwarders = append(forwarders, p)
		}
	}
	for topic := range s.forwards {
		var targets []string
		for _, p := range forwarders {
			if !Match(p.Topic, topic) {
				continue
			}
			// Taken as a name, a glob is matched by just those patterns that
			// cover all of it, so it stands for the channels nothing overrides.
			if c, _ := s.channel(topic, p.Channel, false); c.ForwardTo != "" {
				targets = append(targets, c.ForwardTo)
			}
		}
		slices.Sort(targets)
		s.forwards[topic] = slices.Compact(targets)
	}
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
				return slices.Insert(rest, 0, topic)
			}
		}
		return nil
	}
	return walk(from)
}

// CheckLoops returns a [*FieldError] that spells out a loop of forward_to
// settings, if there is one. Check the set that a change would produce before
// accepting the change.
func (s *Set) CheckLoops() error {
	s = s.orEmpty()
	for _, topic := range slices.Sorted(maps.Keys(s.forwards)) {
		for _, next := range s.forwards[topic] {
			if back := s.path(next, topic); back != nil {
				return &FieldError{"forward_to", fmt.Errorf("messages would go round in a loop: %s -> %s", topic, strings.Join(back, " -> "))}
			}
		}
	}
	return nil
}
