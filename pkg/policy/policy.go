package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/protocol"
)

// MaxSize is the most bytes of JSON in one policy's fields.
const MaxSize = 16 << 10

// clientMaxAttempts is the number of deliveries after which go-nsq, by
// default, finishes a message without showing it to the handler.
const clientMaxAttempts = 5

// A Policy is one rule. With an empty Channel it sets the fields of matching
// topics, and otherwise those of their matching channels.
type Policy struct {
	Topic   string                     `json:"topic"`
	Channel string                     `json:"channel,omitempty"`
	Fields  map[string]json.RawMessage `json:"fields"`
}

// A FieldError says what is wrong with one field or pattern of a policy.
type FieldError struct {
	Field string
	Err   error
}

func (e *FieldError) Error() string { return fmt.Sprintf("%.64q: %v", e.Field, e.Err) }
func (e *FieldError) Unwrap() error { return e.Err }

// Parse returns the valid policy whose fields are the JSON object body.
func Parse(topic, channel string, body []byte) (Policy, error) {
	return Policy{Topic: topic, Channel: channel}.Merge(body)
}

// Merge returns p with the fields of the JSON object patch set, or removed
// where they are null. It checks only the patch, so that fields which a newer
// node wrote survive. Days become hours. p is unchanged.
func (p Policy) Merge(patch []byte) (Policy, error) {
	changes := Policy{Topic: p.Topic, Channel: p.Channel}
	if json.Unmarshal(patch, &changes.Fields) != nil || changes.Fields == nil {
		return Policy{}, errors.New(`want a JSON object of fields, such as {"paused":true}`)
	}
	merged := make(map[string]json.RawMessage)
	maps.Copy(merged, p.Fields)
	for name, raw := range changes.Fields {
		if string(raw) != "null" {
			merged[name] = withoutDays(name, raw)
		} else if _, held := merged[name]; held || slices.Contains(p.fieldNames(), name) {
			delete(merged, name)
			delete(changes.Fields, name)
		}
	}
	if err := changes.check(); err != nil {
		return Policy{}, err
	}
	p.Fields = merged
	if changes.Fields["replicas"] != nil || changes.Fields["sync"] != nil || changes.Fields["scope"] != nil {
		if err := p.checkReplicas(); err != nil {
			return Policy{}, err
		}
	}
	if err := p.checkSize(); err != nil {
		return Policy{}, err
	}
	return p, nil
}

// Validate checks the patterns and every field of a node's own policy, such as
// one from its config file. Where one of them is at fault, the error is a [*FieldError].
func (p Policy) Validate() error {
	for _, name := range []string{"scope", homesField} {
		if p.Fields[name] != nil {
			return &FieldError{name, errors.New("all nodes must agree where a topic lives, so a config file can't say: use nsqctl policy set")}
		}
	}
	return p.check()
}

// ValidateShared is [Policy.Validate] for a policy that is to be the cluster's, and so may set a scope.
func (p Policy) ValidateShared() error {
	if p.Fields[homesField] != nil {
		return errHomesChosen
	}
	return p.check()
}

func (p Policy) check() error {
	const want = "bad value %.80q: want a name (" + protocol.NameRule + ") in which * matches any run of characters"
	if !ValidPattern(p.Topic) {
		return &FieldError{"topic", fmt.Errorf(want, p.Topic)}
	}
	if p.Channel != "" && !ValidPattern(p.Channel) {
		return &FieldError{"channel", fmt.Errorf(want, p.Channel)}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Fields)) {
		if err := p.checkField(name); err != nil {
			return &FieldError{name, err}
		}
	}
	if err := p.checkReplicas(); err != nil {
		return err
	}
	return p.checkSize()
}

// Replicates reports whether p asks for several copies.
func (p Policy) Replicates() bool {
	n, _ := replicas(p.Fields["replicas"]) // a bad value asks for none
	return p.Channel == "" && n > 1 || p.ClusterScoped()
}

func (p Policy) checkReplicas() error {
	switch {
	case !p.Replicates():
		return nil
	case protocol.IsEphemeral(p.Topic) && p.ClusterScoped():
		return &FieldError{"scope", errors.New(`an ephemeral topic lives in one node's memory: want "node", or a durable topic`)}
	case protocol.IsEphemeral(p.Topic):
		return &FieldError{"replicas", errors.New("an ephemeral topic lives in one node's memory: want 1, or a durable topic")}
	case scalar(p.Fields["sync"]) == "write":
		return &FieldError{"replicas", errors.New(`a replicated topic answers only once two disks have the message: want 1, or a sync other than "write"`)}
	}
	return nil
}

func (p Policy) checkField(name string) error {
	raw := p.Fields[name]
	if name == homesField && p.Channel == "" {
		_, err := parseHomes(raw)
		return err
	}
	isTopics, topicErr := check(topicFields, name, raw)
	isChannels, channelErr := check(channelFields, name, raw)
	switch {
	case !isTopics && !isChannels:
		return fmt.Errorf("unknown field: want one of %s", strings.Join(p.fieldNames(), ", "))
	case p.Channel == "" && !isTopics:
		return errors.New("this is a channel's field, so the policy must name a channel (* for all)")
	case p.Channel == "":
		return topicErr
	case !isChannels:
		return errors.New("this is a topic's field, so the policy must not name a channel")
	case channelErr != nil || name != "dead_topic" && name != "forward_to":
		return channelErr
	case scalar(raw) == p.Topic:
		return errors.New("a loop: want a topic other than the channel's own")
	case protocol.IsEphemeral(scalar(raw)) && !isEphemeral(p.Topic, p.Channel):
		return errors.New("a restart would lose what is moved to an ephemeral topic: " +
			"want a durable topic, or a policy whose topic or channel ends in " + protocol.EphemeralSuffix)
	}
	return nil
}

func check[T any](fields []field[T], name string, raw json.RawMessage) (known bool, err error) {
	i := slices.IndexFunc(fields, func(f field[T]) bool { return f.name == name })
	if i < 0 {
		return false, nil
	}
	if _, err := fields[i].parse(raw); err != nil {
		return true, fmt.Errorf("bad value %.80s: %w", strings.Join(strings.Fields(string(raw)), " "), err)
	}
	return true, nil
}

func (p Policy) checkSize() error {
	size := 0
	for name, raw := range p.Fields {
		size += len(name) + len(raw)
	}
	if size > MaxSize {
		return fmt.Errorf("the policy has %d bytes of fields; the limit is %d", size, MaxSize)
	}
	return nil
}

// fieldNames lists the fields that p may set.
func (p Policy) fieldNames() []string {
	if p.Channel == "" {
		return namesOf(topicFields)
	}
	return namesOf(channelFields)
}

func namesOf[T any](fields []field[T]) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return names
}

// channelSettings returns what p alone sets, with no defaults.
func (p Policy) channelSettings() (c Channel) {
	for _, v := range compile(p, "", channelFields).values {
		if v.assign != nil {
			v.assign(&c)
		}
	}
	return c
}

// Warnings describes what in p is valid but probably not what was meant.
func (p Policy) Warnings() []string {
	c := p.channelSettings()
	if c.MaxAttempts <= clientMaxAttempts {
		return nil
	}
	return []string{fmt.Sprintf("max_attempts is %d, but by default go-nsq discards a message unseen after %d deliveries, "+
		"so it would never reach the dead topic: set the consumers' MaxAttempts to 0", c.MaxAttempts, clientMaxAttempts)}
}

// Targets returns the topics to which p moves messages. One that follows from a
// pattern of p's is a pattern too.
func (p Policy) Targets() (topics []string) {
	c := p.channelSettings()
	if c.DeadTopic == "" && (c.MaxAttempts > 0 || c.ForwardTo != "" || p.Fields["dead_topic"] != nil) {
		c.DeadTopic = DefaultDeadTopic(p.Topic, p.Channel)
	}
	return slices.DeleteFunc([]string{c.ForwardTo, c.DeadTopic}, func(topic string) bool { return topic == "" })
}

// String names p by its patterns: TOPIC, or TOPIC/CHANNEL.
func (p Policy) String() string {
	if p.Channel == "" {
		return p.Topic
	}
	return p.Topic + "/" + p.Channel
}
