package topic

import (
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
)

// standingBytes is about the memory that a [broker.Standing] takes.
const standingBytes = 96

// Find is [read.Finder.Find] in the topic's log, with where each message stands
// in each channel.
func (t *Topic) Find(f *read.Finder, from, to uint64, fits broker.Fits) (found []broker.Found, next uint64, err error) {
	channels := t.channels.all()
	messages, next, err := f.Find(t.log, from, to, func(size int) bool { return fits(size + standingBytes*len(channels)) })
	for _, m := range messages {
		tags, standings := m.Meta(), make([]broker.Standing, len(channels))
		for i, c := range channels {
			standings[i] = c.Standing(m.Seq, &tags)
		}
		found = append(found, broker.Found{Message: m, Channels: standings})
	}
	return found, next, err
}
