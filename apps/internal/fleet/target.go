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
