package broker

import "errors"

// Unsettle undoes [Broker.Settle]: the policies may be out of date again.
func (b *Broker) Unsettle() {
	b.settled.Store(false)
	b.refreshAll()
	b.waitLogJob.within(waitLogAfter)
}

// Revive gives a topic a channel whose name has come back to the cluster,
// unless the node no longer has the topic. If the topic has missed the channel
// since it was made, the channel starts at its oldest message.
func (b *Broker) Revive(topic, channel string, missed bool) {
	t, err := b.Topic(topic)
	if err == nil {
		err = t.administer(func() error { return t.addChannels([]string{channel}, missed) })
	}
	if err != nil && !errors.Is(err, ErrTopicNotFound) && !errors.Is(err, ErrClosed) {
		b.failed(err)
	}
}
