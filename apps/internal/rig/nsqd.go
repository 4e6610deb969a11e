package rig

import (
	"fmt"
	"net/url"
	"testing"
)

// Create makes a topic and channels of it, on an nsqd or an nsqlookupd.
func (a API) Create(t testing.TB, topic string, channels ...string) {
	t.Helper()
	a.Post(t, "/topic/create?topic="+topic, "").OK()
	for _, channel := range channels {
		a.Post(t, "/channel/create?topic="+topic+"&channel="+channel, "").OK()
	}
}

// Publish publishes bodies in one request. The topic may carry publish options.
func (a API) Publish(t testing.TB, topic string, bodies ...string) {
	t.Helper()
	a.Post(t, "/mpub?binary=true&topic="+url.QueryEscape(topic), Batch(bodies...)).OK()
}

// Stats returns /stats. The query, such as "topic=a", may be empty.
func (a API) Stats(t testing.TB, query string) Object {
	t.Helper()
	return a.Get(t, "/stats?format=json&"+query).JSON()
}

// Topic returns a topic's stats, or nil if there is no such topic.
func (a API) Topic(t testing.TB, topic string) Object {
	t.Helper()
	return a.Stats(t, "include_mem=false&topic="+topic).Find("topics", "topic_name", topic)
}

// Channel returns a channel's stats, or nil if there is no such channel.
func (a API) Channel(t testing.TB, topic, channel string) Object {
	t.Helper()
	return a.Topic(t, topic).Find("channels", "channel_name", channel)
}

// AwaitTopic waits until a topic's stats match want, and returns them. With a
// nil want, it waits until the topic is gone.
func (a API) AwaitTopic(t testing.TB, topic string, want Object) Object {
	t.Helper()
	return await(t, "topic "+topic, want, func() Object { return a.Topic(t, topic) })
}

// AwaitChannel is like [API.AwaitTopic], for a channel.
func (a API) AwaitChannel(t testing.TB, topic, channel string, want Object) Object {
	t.Helper()
	return await(t, "channel "+topic+"/"+channel, want, func() Object { return a.Channel(t, topic, channel) })
}

func await(t testing.TB, what string, want Object, get func() Object) (got Object) {
	t.Helper()
	Eventually(t, func() error {
		got = get()
		if err := got.Match(want); err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		return nil
	})
	return got
}

// Dial opens a V2 connection to an nsqd.
func (d *Daemon) Dial(t testing.TB) *Conn {
	t.Helper()
	c := DialRaw(t, d.TCP)
	c.Write("  V2")
	return c
}

// Subscribe opens a connection that is subscribed and ready for so many messages.
func (d *Daemon) Subscribe(t testing.TB, topic, channel string, ready int) *Conn {
	t.Helper()
	c := d.Dial(t)
	c.Sub(topic, channel, ready)
	return c
}
