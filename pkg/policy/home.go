package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/protocol"
)

// MaxHomes is the most volumes that one policy spreads its topics over.
const MaxHomes = 256

// homesField is where a policy with the cluster's scope keeps its [Homes].
const homesField = "homes"

// A Home is the one volume that stores a topic with the cluster's scope. The
// zero Home is that of every other topic.
type Home struct {
	Volume string
	List   uint64 // a hash of all the [Homes] that it was chosen from
}

// Homes lists the volumes that a policy's topics live in. An entry is a volume's
// id, or FIRST=NOW once a recovered volume has taken the place of the first.
type Homes []string

// splitHome returns the name by which an entry draws topics, and its volume.
func splitHome(entry string) (place, volume string) {
	place, volume, replaced := strings.Cut(entry, "=")
	if !replaced {
		return place, place
	}
	return place, volume
}

// Volumes returns the ids of the volumes in h.
func (h Homes) Volumes() []string {
	volumes := make([]string, len(h))
	for i, entry := range h {
		_, volumes[i] = splitHome(entry)
	}
	return volumes
}

// Replace returns h with the topics of one volume given to another. No other topic moves.
func (h Homes) Replace(old, next string) Homes {
	h = slices.Clone(h)
	for i, entry := range h {
		if place, volume := splitHome(entry); volume == old {
			h[i] = place + "=" + next
		}
	}
	return h
}

// of chooses a topic's home by rendezvous hashing. Every version must choose alike.
func (h Homes) of(topic string) Home {
	var home Home
	var best uint64
	for _, entry := range h {
		place, volume := splitHome(entry)
		if score := hash(place + " " + topic); score >= best {
			best, home.Volume = score, volume
		}
		home.List += hash(entry)
	}
	return home
}

func hash(s string) uint64 {
	sum := sha256.Sum256([]byte(s))
	return binary.BigEndian.Uint64(sum[:])
}

func parseHomes(raw json.RawMessage) (h Homes, err error) {
	bad := func(entry string) bool {
		place, volume := splitHome(entry)
		return place == "" || volume == ""
	}
	if json.Unmarshal(raw, &h) != nil || len(h) == 0 || len(h) > MaxHomes || slices.ContainsFunc(h, bad) {
		return nil, fmt.Errorf("want a list of 1 to %d volumes", MaxHomes)
	}
	return h, nil
}

// ClusterScoped reports whether p sets the scope "cluster".
func (p Policy) ClusterScoped() bool {
	return p.Channel == "" && scalar(p.Fields["scope"]) == "cluster"
}

// Homes returns the volumes that are frozen into p, if it has the cluster's scope.
func (p Policy) Homes() Homes {
	if !p.ClusterScoped() {
		return nil
	}
	h, _ := parseHomes(p.Fields[homesField]) // a bad list names none
	return h
}

// WithHomes returns p with h as its list, or with none if h is empty. p is unchanged.
func (p Policy) WithHomes(h Homes) Policy {
	fields := make(map[string]json.RawMessage, len(p.Fields)+1)
	for name, raw := range p.Fields {
		if name != homesField {
			fields[name] = raw
		}
	}
	if len(h) > 0 {
		fields[homesField], _ = json.Marshal(h) // strings always encode
	}
	p.Fields = fields
	return p
}

// Home returns the volume that a topic lives in, if it has the cluster's scope.
func (s *Set) Home(topic string) Home { return s.homesOf(topic).of(topic) }

// homesOf returns the list of the policy that decides a topic's scope.
func (s *Set) homesOf(topic string) Homes {
	if s == nil || len(s.homes) == 0 || protocol.IsEphemeral(topic) {
		return nil
	}
	return s.homes[s.scopeSetBy(topic)]
}

// scopeSetBy returns the pattern of the policy that decides a topic's scope, or "".
func (s *Set) scopeSetBy(topic string) string {
	_, winners := s.topic(topic, false)
	return winners[scopeField].Topic
}

// HomeVolumes returns, sorted, the volumes that the policies' lists have.
func (s *Set) HomeVolumes() []string { return slices.Sorted(maps.Keys(s.orEmpty().homeVolumes)) }

// NamesHome reports whether some policy's list has the volume.
func (s *Set) NamesHome(volume string) bool { return s != nil && s.homeVolumes[volume] }

// listHomes takes the lists of the cluster's policies. A config file's have no say.
func (s *Set) listHomes(cluster []Policy) {
	s.homes, s.homeVolumes = make(map[string]Homes), make(map[string]bool)
	for _, p := range cluster {
		if h := p.Homes(); h != nil {
			s.homes[p.Topic] = h
			for _, volume := range h.Volumes() {
				s.homeVolumes[volume] = true
			}
		}
	}
}
