package view

import "time"

// revivalLimit is how long a name that is back waits for its holder's record.
const revivalLimit = time.Minute

// A Revival is a channel that this daemon lacks because its name was deleted,
// while another node still held it.
type Revival struct {
	Topic, Channel string
	// Missed says that the daemon made the topic while the name was gone, so
	// that it would otherwise have had the channel from the first message.
	Missed bool
}

// A restoredName is a channel's name that was deleted, and has been written again.
type restoredName struct {
	deleted Stamp
	at      time.Time
}

// Revivals returns, once, the channels whose names have come back to topics
// that this member holds.
//
// A holder that was there to see a deletion also writes the name again. That
// revives nothing on the other nodes, or a channel could never be deleted from
// one node after another.
func (v *View) Revivals(now time.Time) []Revival {
	var out []Revival
	self := v.own.slots[SelfSlot]
	for n, back := range v.restoredNames {
		topic, hasTopic := self.find(n[0], "")
		_, hasChannel := self.find(n[0], n[1])
		if e, ok := v.table.get(kindName, n[0], n[1]); !ok || e.Deleted || !hasTopic || hasChannel || now.Sub(back.at) > revivalLimit {
			delete(v.restoredNames, n)
			continue
		}
		missed := topic.since > back.deleted
		for member, r := range v.records {
			if (missed || stampAt(v.joined[member]) > back.deleted) && r.holds(n[0], n[1]) {
				out = append(out, Revival{n[0], n[1], missed})
				delete(v.restoredNames, n)
				break
			}
		}
	}
	return out
}
