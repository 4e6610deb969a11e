package view

import (
	"strconv"
	"time"
)

// The roll lists the data directories that the cluster expects to see, each
// under the identity of its nsqd. It outlives any one daemon, which is how a
// node that comes back with an empty disk is noticed.

const (
	// rollKey is the Topic of the roll's entries. No topic can have that name.
	rollKey = "/roll"
	// rollLifetime is how long a node that is away stays on the roll.
	rollLifetime = 30 * 24 * time.Hour
	// rollRenewal is how often a live node writes its entry again.
	rollRenewal = 24 * time.Hour
)

// An Enrolment is a node on the roll.
type Enrolment struct {
	Identity string
	Place    string // see [Node.Place]
	// Unfinished counts the messages that it said it had as it stopped. It is
	// zero unless it has stopped so.
	Unfinished int64
}

func (n Enrolment) entry() Entry {
	return Entry{Kind: kindRoll, Topic: rollKey, Sub: n.Identity, By: n.Place, Value: strconv.FormatInt(n.Unfinished, 10), Lifetime: rollLifetime}
}

// Roll returns the enrolled nodes, sorted by identity.
func (v *View) Roll(now time.Time) (roll []Enrolment) {
	for _, e := range v.table.byTopic[rollKey] {
		if e.Kind == kindRoll && !e.Deleted && !e.expired(now) {
			unfinished, _ := strconv.ParseInt(e.Value, 10, 64) // what is no number counts nothing
			roll = append(roll, Enrolment{e.Sub, e.By, unfinished})
		}
	}
	return roll
}

// Enrol puts a node on the roll, unless it is there already and not due for renewal.
func (v *View) Enrol(n Enrolment, now time.Time) {
	e := n.entry()
	if old, ok := v.table.get(kindRoll, rollKey, n.Identity); !ok || old.Deleted || old.By != e.By || old.Value != e.Value || !old.younger(rollRenewal, now) {
		_, _ = v.Write(e, now) // a full table costs only the warning that the roll would give
	}
}

// Strike takes a node off the roll.
func (v *View) Strike(identity string, now time.Time) {
	_, _ = v.Write(Entry{Kind: kindRoll, Topic: rollKey, Sub: identity, Deleted: true, Lifetime: rollLifetime}, now) // as in Enrol
}

// StruckSince reports whether a node has been taken off the roll after a time.
func (v *View) StruckSince(identity string, since time.Time) bool {
	e, _ := v.table.get(kindRoll, rollKey, identity)
	return e.Deleted && e.seen.time().After(since)
}
