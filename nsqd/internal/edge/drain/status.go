package drain

import (
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/drainstate"
	"github.com/millrace/millrace/pkg/protocol"
)

// Status describes the drain, and lists all that keeps it from ending.
func (d *Drainer) Status() drainstate.Status {
	d.mu.Lock()
	status := drainstate.Status{Draining: d.draining, Options: d.options}
	failure := d.failure
	d.mu.Unlock()
	if !status.Draining {
		return status
	}
	var movable int64
	status.Blockers, movable = blockers(d.o.Broker.Stats(broker.StatsFilter{}))
	d.mu.Lock()
	status.Moved = d.moved // after the blockers, so that it counts all that has left them
	d.mu.Unlock()
	if failure != nil && movable > 0 {
		status.Blockers = slices.Insert(status.Blockers, 0, drainstate.Blocker{Messages: movable, Reason: "handover: " + failure.Error()})
	}
	return status
}

// blockers lists the messages that would outlast the process, and counts those
// of them that a handover can move.
func blockers(topics []broker.TopicStats) (list []drainstate.Blocker, movable int64) {
	for _, t := range topics {
		if protocol.IsEphemeral(t.Name) {
			continue
		}
		add := func(channel string, messages int64, reason string) {
			if messages > 0 {
				list = append(list, drainstate.Blocker{Topic: t.Name, Channel: channel, Messages: messages, Reason: reason})
			}
		}
		movable += t.Depth
		if t.Paused {
			add("", t.Depth, "topic is paused")
		} else {
			add("", t.Depth, "no channel")
		}
		add("", int64(t.Staged), "prepared, and not yet committed or aborted")
		for _, c := range t.Channels {
			if !protocol.IsEphemeral(c.Name) {
				movable += c.Depth + c.Deferred
				add(c.Name, c.Depth, whyWaiting(c))
				add(c.Name, c.Deferred, "deferred")
				add(c.Name, c.InFlight, "in flight")
			}
		}
	}
	return list, movable
}

func whyWaiting(c broker.ChannelStats) string {
	switch {
	case c.Paused:
		return "channel is paused"
	case c.ClientCount == 0:
		return "no consumer"
	}
	return "waiting"
}
