package diagnosis

import (
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// recently is how long unrouted messages and dead letters count as new.
const recently = 10 * time.Minute

// A part is a channel on one node.
type part struct {
	node string
	fleet.Channel
}

func (e *exam) checkTopics() {
	parts := make(map[fleet.Target][]part)
	for _, r := range e.Stats {
		for _, t := range r.Value.Topics {
			for _, c := range t.Channels {
				key := fleet.Target{Topic: t.Name, Channel: c.Name}
				parts[key] = append(parts[key], part{r.Node.Name, c})
			}
		}
	}
	sum := fleet.Sum(e.Stats)
	origins := sum.DeadOrigins()
	for _, t := range sum.Topics {
		e.checkTopic(t)
		for _, c := range t.Channels {
			if key := (fleet.Target{Topic: t.Name, Channel: c.Name}); t.Dead && c.Name == fleet.HeldChannel {
				e.checkDeadLetters(t.Name, c, origins[t.Name])
			} else {
				e.checkChannel(key, c, parts[key])
			}
		}
	}
}

func (e *exam) checkTopic(t fleet.Topic) {
	at := Place{Topic: t.Name}
	if t.Damaged > 0 {
		e.add(Critical, damaged, at, "Records failed their checksum, and were set aside.")
	}
	if t.UnroutedAge > 0 && t.UnroutedAge < recently {
		e.add(Warning, unrouted, at, "%s matched no channel's bind, so none will deliver them. The last came about %s ago.",
			count(t.Unrouted, "message"), roughly(t.UnroutedAge))
	}
	if !e.checkPause(topicPaused, at, t.Spread, t.Depth) && len(t.Channels) == 0 && t.Depth > 0 {
		e.add(Notice, noChannel, at, "It keeps %s for its first channel.", count(t.Depth, "message"))
	}
}

// checkPause reports whether a topic or channel is paused on any node.
func (e *exam) checkPause(paused cause, at Place, s fleet.Spread, depth int64) bool {
	if s.PartlyPaused() {
		e.add(Warning, partlyPaused, at, "It is paused on %d of its %d nodes, and the others deliver.", s.PausedNodes, s.NodeCount)
	} else if s.PausedNodes > 0 {
		e.add(Notice, paused, at, "It holds back %s.", count(depth, "message"))
	}
	return s.PausedNodes > 0
}

// checkDeadLetters puts them down to a channel only if no other has that dead topic.
func (e *exam) checkDeadLetters(deadTopic string, held fleet.Channel, origins []fleet.Target) {
	if held.Unfinished() == 0 {
		return
	}
	c, letters := deadLetters, count(held.Unfinished(), "dead letter")
	if held.OldestAge < recently {
		c = newDeadLetters
	}
	switch at := (Place{Topic: deadTopic, Channel: held.Name}); len(origins) {
	case 0:
		e.add(Notice, c, at, "It holds %s.", letters)
	case 1:
		e.add(Notice, c, Place{Topic: origins[0].Topic, Channel: origins[0].Channel}, "%s holds %s.", deadTopic, letters)
	default:
		e.add(Notice, c, at, "It holds %s, from any of the %d channels that share it.", letters, len(origins))
	}
}
