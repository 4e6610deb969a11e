package drain

import (
	"cmp"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/drainstate"
	"github.com/millrace/millrace/pkg/protocol"
)

// Status describes the drain, and lists all that keeps it from ending.
func (d *Drainer) Status() drainstate.Status {
	d.mu.Lock()
	status := drainstate.Status{Draining: d.draining, Options: d.options}
	d.mu.Unlock()
	if !status.Draining {
		return status
	}
	waiting, messages := Blockers(d.o.Broker.Stats(broker.StatsFilter{}))
	d.addHandover(&status, messages)
	d.addCopies(&status)
	status.Blockers = append(status.Blockers, waiting...)
	status.Moved = d.sender.current().moved // after the blockers, so that it counts all that has left them
	return status
}

// addHandover tells of the volumes of one copy. Their unfinished messages are
// blockers anyway; all else in them holds up a drain only while a peer could adopt it.
func (d *Drainer) addHandover(status *drainstate.Status, messages int64) {
	left := status.Handover && d.sender.next() != nil
	p := d.sender.current()
	_, noPeer := d.sender.peers()
	reason := "copying to another node"
	switch {
	case p.open != nil && p.failure != nil:
		reason = fmt.Sprintf("%v; nothing is delivered until that node says whether it has adopted the volume, or the drain is cancelled", p.failure)
	case p.open != nil:
	case !left:
		return
	case noPeer != nil && messages == 0:
		status.Notes = append(status.Notes, "any retained messages, dedup ids and pauses remain on this node: "+noPeer.Error())
		return
	case noPeer != nil || p.failure != nil:
		reason = cmp.Or(noPeer, p.failure).Error()
	}
	status.Blockers = append(status.Blockers, drainstate.Blocker{Messages: messages, Reason: "handover: " + reason})
}

// addCopies tells of the node's copies of replicated volumes.
func (d *Drainer) addCopies(status *drainstate.Status) {
	host := d.o.Broker.Replicas()
	if host == nil {
		return
	}
	why := "no other node can take it"
	if !status.Handover {
		why = "the drain has no handover"
	}
	for _, v := range host.Volumes() {
		if reason := judgeCopy(v, d.o.Cluster.ID(), d.o.Cluster.Hosts()); status.Handover && reason != "" {
			status.Blockers = append(status.Blockers, drainstate.Blocker{Reason: fmt.Sprintf("volume %s: %s", v.ID, reason)})
		} else {
			status.Notes = append(status.Notes, fmt.Sprintf("a copy of volume %s remains on this node, as %s: the volume lacks it while the node is down", v.ID, why))
		}
	}
}

// Blockers lists the messages that would outlast the process, and counts them.
func Blockers(topics []broker.TopicStats) (list []drainstate.Blocker, total int64) {
	for _, t := range topics {
		if protocol.IsEphemeral(t.Name) {
			continue
		}
		add := func(channel string, messages int64, reason string) {
			if total += messages; messages > 0 {
				list = append(list, drainstate.Blocker{Topic: t.Name, Channel: channel, Messages: messages, Reason: reason})
			}
		}
		if t.Paused {
			add("", t.Depth, "topic is paused")
		} else {
			add("", t.Depth, "no channel")
		}
		add("", int64(t.Staged), "prepared, and not yet committed or aborted")
		for _, c := range t.Channels {
			if !protocol.IsEphemeral(c.Name) {
				add(c.Name, c.Depth, whyWaiting(c))
				add(c.Name, c.Deferred, "deferred")
				add(c.Name, c.InFlight, "in flight")
			}
		}
	}
	return list, total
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
