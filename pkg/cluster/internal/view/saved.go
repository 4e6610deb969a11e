package view

import (
	"maps"
	"slices"
	"time"
)

// A Name is a topic and a channel of it, or the topic alone.
type Name [2]string

// Entries returns a copy of all entries, to be saved.
func (v *View) Entries() []Entry { return slices.Collect(v.table.all()) }

// Held returns the lasting names that the member itself holds, to be saved
// for [View.DeleteUnheld]. A member that has copies of volumes saves none, as
// its names come and go with the lead.
func (v *View) Held() (names []Name) {
	if len(v.own.self().Copies) > 0 {
		return nil
	}
	for topic, list := range v.own.slots[SelfSlot].topics {
		for _, h := range list {
			if !h.quiet {
				names = append(names, Name{topic, h.channel})
			}
		}
	}
	return names
}

// Edits rises with every change to the entries.
func (v *View) Edits() uint64 { return v.table.edits }

// Counts returns the number of policies in force, and of all entries that are
// not about policies.
func (v *View) Counts() (policies, names int) { return v.table.policies, v.table.others }

// Restore takes in saved entries. They were accepted once, so they are kept
// even if the clock has since been set back.
func (v *View) Restore(entries []Entry, now time.Time) {
	for _, e := range entries {
		if !e.Stamp.tooFarAhead(now) {
			v.clock.observe(e.Stamp)
		}
		_ = v.store(e, now) // they fitted when they were saved
	}
}

// DeleteUnheld marks as deleted what the member held at the last save and does
// not hold now: a crash came between the deletion and the next save.
func (v *View) DeleteUnheld(wasHeld []Name, now time.Time) {
	self := v.own.slots[SelfSlot]
	if len(self.Copies) > 0 {
		return // it got the first of them after that save
	}
	for _, n := range wasHeld {
		if _, ok := self.find(n[0], n[1]); !ok {
			v.markDeleted(self, n[0], n[1], now)
		}
	}
}

// Sweep frees the entries that have expired.
func (v *View) Sweep(now time.Time) {
	v.table.sweep(now)
	maps.DeleteFunc(v.withdrawn, func(_ string, at time.Time) bool { return now.Sub(at) >= failoverLimit })
}
