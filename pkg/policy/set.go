package policy

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/millrace/millrace/pkg/protocol"
)

// A Set is a compiled collection of policies. It is immutable, and so safe for
// concurrent use. A nil Set holds no policies.
//
// Each field comes from the first matching policy that sets it. Cluster
// policies come before local ones; then the more specific topic pattern wins,
// then the more specific channel pattern, then the one that sorts first.
type Set struct {
	topics      rules[Topic]
	channels    rules[Channel]
	forwards    map[string][]string // for each forward_to target, the topics that it forwards to
	circuits    map[string]int      // the same for two targets if each forwards to the other in the end
	replicates  bool
	homes       map[string]Homes // by topic pattern
	homeVolumes map[string]bool
	shared      *Set // the cluster's policies alone, if there are local ones too
}

// A Source says where an effective value came from.
type Source string

// The sources of a value, strongest first.
const (
	FromCluster Source = "cluster" // a policy set over HTTP
	FromLocal   Source = "local"   // a policy in this node's config file
	FromDefault Source = "default"
)

// A Value is one effective field, with the patterns of the policy that set it.
type Value struct {
	Value   json.RawMessage `json:"value"`
	Source  Source          `json:"source"`
	Topic   string          `json:"topic,omitempty"`
	Channel string          `json:"channel,omitempty"`
}

// A rule is a policy with its values parsed.
type rule[T any] struct {
	topic, channel string
	rank           int        // the lowest wins
	values         []value[T] // one per field; zero where the policy has none
}

// rules are indexed by topic pattern, and then by channel pattern.
type rules[T any] = index[index[[]rule[T]]]

type value[T any] struct {
	Value
	assign func(*T)
}

var (
	topicDefaults   = defaults(topicFields)
	channelDefaults = defaults(channelFields)
)

// NewSet compiles the cluster's policies and this node's own. It ignores
// fields and values that it does not understand: a newer node wrote them.
func NewSet(cluster, local []Policy) *Set {
	ranked := slices.Concat(cluster, local)
	slices.SortStableFunc(ranked[:len(cluster)], ByPrecedence)
	slices.SortStableFunc(ranked[len(cluster):], ByPrecedence)
	var topics []rule[Topic]
	var channels []rule[Channel]
	for i, p := range ranked {
		source := FromCluster
		if i >= len(cluster) {
			source = FromLocal
		}
		if p.Channel == "" {
			r := compile(p, source, topicFields)
			if source == FromLocal || p.ClusterScoped() && p.Homes() == nil {
				r.values[scopeField] = value[Topic]{} // only the cluster's list can say where a topic lives
			}
			topics = append(topics, r)
		} else {
			channels = append(channels, compile(p, source, channelFields))
		}
	}
	s := &Set{topics: indexRules(topics), channels: indexRules(channels)}
	s.replicates = slices.ContainsFunc(ranked, Policy.Replicates)
	s.linkForwards(ranked)
	s.listHomes(cluster)
	if len(local) > 0 {
		s.shared = NewSet(cluster, nil)
	}
	return s
}

// Replicates reports whether any of the policies asks for several copies.
func (s *Set) Replicates() bool { return s != nil && s.replicates }

// Shared returns the set without this node's own policies.
func (s *Set) Shared() *Set { return cmp.Or(s.orEmpty().shared, s) }

// indexRules takes rules in order of precedence.
func indexRules[T any](list []rule[T]) rules[T] {
	grouped := make(map[string]map[string][]rule[T])
	for i, r := range list {
		if grouped[r.topic] == nil {
			grouped[r.topic] = make(map[string][]rule[T])
		}
		r.rank = i
		grouped[r.topic][r.channel] = append(grouped[r.topic][r.channel], r)
	}
	byTopic := make(map[string]index[[]rule[T]], len(grouped))
	for topic, byChannel := range grouped {
		byTopic[topic] = newIndex(byChannel)
	}
	return newIndex(byTopic)
}

// ByPrecedence orders policies of one source: where both set a field, the first wins.
func ByPrecedence(a, b Policy) int {
	return cmp.Or(
		cmp.Compare(specificity(b.Topic), specificity(a.Topic)),
		cmp.Compare(specificity(b.Channel), specificity(a.Channel)),
		cmp.Compare(a.Topic, b.Topic),
		cmp.Compare(a.Channel, b.Channel),
	)
}

func compile[T any](p Policy, source Source, fields []field[T]) rule[T] {
	r := rule[T]{topic: p.Topic, channel: p.Channel, values: make([]value[T], len(fields))}
	for i, f := range fields {
		if raw, ok := p.Fields[f.name]; ok {
			if assign, err := f.parse(raw); err == nil {
				r.values[i] = value[T]{Value{slices.Clone(raw), source, p.Topic, p.Channel}, assign}
			}
		}
	}
	return r
}

func defaults[T any](fields []field[T]) rule[T] {
	p := Policy{Fields: make(map[string]json.RawMessage)}
	for _, f := range fields {
		p.Fields[f.name] = json.RawMessage(f.fallback)
	}
	return compile(p, FromDefault, fields)
}

// resolve returns the effective settings, and the winning value of each field.
func resolve[T any](fields []field[T], all rules[T], fallback rule[T], topic, channel string, dead bool) (T, []*value[T]) {
	var matches []rule[T]
	for byChannel := range all.matching(topic) {
		for list := range byChannel.matching(channel) {
			matches = append(matches, list...)
		}
	}
	slices.SortFunc(matches, func(a, b rule[T]) int { return cmp.Compare(a.rank, b.rank) })
	winners := make([]*value[T], len(fields))
	for _, r := range matches {
		spare := dead && (IsGlob(r.topic) || IsGlob(r.channel))
		for i, f := range fields {
			if spared := spare && f.lossy; winners[i] == nil && r.values[i].assign != nil && !spared {
				winners[i] = &r.values[i]
			}
		}
	}
	var settings T
	for i := range winners {
		winners[i] = cmp.Or(winners[i], &fallback.values[i])
		winners[i].assign(&settings)
	}
	return settings, winners
}

func (s *Set) topic(topic string, dead bool) (Topic, []*value[Topic]) {
	return resolve(topicFields, s.orEmpty().topics, topicDefaults, topic, "", dead)
}

func (s *Set) channel(topic, channel string, dead bool) (Channel, []*value[Channel]) {
	return resolve(channelFields, s.orEmpty().channels, channelDefaults, topic, channel, dead)
}

func (s *Set) orEmpty() *Set {
	if s == nil {
		return new(Set)
	}
	return s
}

// Topic returns a topic's effective settings. If the topic holds dead letters,
// no glob may make it expire or drop them. An ephemeral topic is never
// replicated, one with a home always is, and a replicated one is never relaxed.
func (s *Set) Topic(topic string, dead bool) Topic {
	t, _ := s.topic(topic, dead)
	if protocol.IsEphemeral(topic) {
		t.Replicas, t.Scope = 1, ScopeNode
	}
	if t.Scope == ScopeCluster {
		t.Replicas = 3 // writes on different nodes can each be sound, and together take them away
	}
	if t.Replicated() && t.Sync == SyncWrite {
		t.Sync = SyncFsync
	}
	return t
}

// Channel returns a channel's effective settings. If its topic holds dead
// letters, no glob may make it skip, drop, forward or dead-letter them.
func (s *Set) Channel(topic, channel string, dead bool) Channel {
	c, _ := s.channel(topic, channel, dead)
	c.keepDurable(topic, channel)
	if c.DeadTopic == "" || c.DeadTopic == topic {
		c.DeadTopic = DefaultDeadTopic(topic, channel)
	}
	// Writes on different nodes can each pass CheckLoops and still form one.
	if c.ForwardTo != "" && s.loops(topic, c.ForwardTo) {
		c.ForwardTo = ""
	}
	return c
}

// Channels returns, sorted, the channels that policies name exactly and that
// therefore exist wherever topic does. Ephemeral ones are left out, since they
// exist only while they have a consumer.
func (s *Set) Channels(topic string) []string {
	var names []string
	for byChannel := range s.orEmpty().channels.matching(topic) {
		for channel := range byChannel.values {
			if !IsGlob(channel) && !protocol.IsEphemeral(channel) {
				names = append(names, channel)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Explain returns every effective field of a topic, or of its channel if one
// is named, with where the value came from.
func (s *Set) Explain(topic, channel string, dead bool) map[string]Value {
	if channel == "" {
		written, winners := s.topic(topic, dead)
		values, effective := explain(topicFields, winners), s.Topic(topic, dead)
		if effective.Replicas != written.Replicas {
			values["replicas"] = Value{Value: json.RawMessage(strconv.Itoa(effective.Replicas)), Source: FromDefault}
		}
		if effective.Scope != written.Scope {
			values["scope"] = topicDefaults.values[scopeField].Value
		}
		if home := values["scope"]; effective.Scope == ScopeCluster {
			home.Value = json.RawMessage(strconv.Quote(s.Home(topic).Volume))
			values["home"] = home
		}
		if effective.Sync != written.Sync {
			values["sync"] = Value{Value: json.RawMessage(`"fsync"`), Source: FromDefault}
		}
		return values
	}
	written, winners := s.channel(topic, channel, dead)
	values := explain(channelFields, winners)
	effective := s.Channel(topic, channel, dead)
	if effective.DeadTopic != written.DeadTopic {
		values["dead_topic"] = Value{Value: json.RawMessage(strconv.Quote(effective.DeadTopic)), Source: FromDefault}
	}
	if effective.ForwardTo != written.ForwardTo {
		values["forward_to"] = Value{Value: json.RawMessage(`""`), Source: FromDefault}
	}
	return values
}

func explain[T any](fields []field[T], winners []*value[T]) map[string]Value {
	values := make(map[string]Value, len(fields))
	for i, f := range fields {
		v := winners[i].Value
		v.Value = slices.Clone(v.Value)
		values[f.name] = v
	}
	return values
}
