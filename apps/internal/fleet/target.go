package fleet

import "net/url"

// A Target is a topic, or one of its channels.
type Target struct{ Topic, Channel string }

// String returns TOPIC or TOPIC/CHANNEL.
func (t Target) String() string {
	if t.Channel == "" {
		return t.Topic
	}
	return t.Topic + "/" + t.Channel
}

// Kind returns "topic" or "channel".
func (t Target) Kind() string {
	if t.Channel == "" {
		return "topic"
	}
	return "channel"
}

func (t Target) query() url.Values {
	query := url.Values{}
	if t.Topic != "" {
		query.Set("topic", t.Topic)
	}
	if t.Channel != "" {
		query.Set("channel", t.Channel)
	}
	return query
}

// stored is query for a route that acts on what one node stores. Every node would
// otherwise relay it to a cluster topic's home, which [Each] would then meet many times.
func (t Target) stored() url.Values {
	query := t.query()
	query.Set("only", "node")
	return query
}
