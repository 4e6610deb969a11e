package view

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// News is how the answers that a daemon keeps a copy of have changed.
type News struct {
	// Channels says, of each non-ephemeral channel that may have changed,
	// whether [View.Lookup] lists it now.
	Channels map[Name]bool
	// Profiles says that a member or V1 node has come, gone or changed.
	Profiles bool
}

// TakeNews returns what has changed since it was last called.
func (v *View) TakeNews(now time.Time) News {
	news := News{Profiles: v.profilesChanged}
	if news.Profiles {
		v.RecheckChannels()
		v.trackLeads(now)
	}
	changed := append(v.changedChannels, v.table.changedNames...)
	v.profilesChanged, v.changedChannels, v.table.changedNames = false, nil, nil
	var nodes []listed // found when first needed
	for _, n := range changed {
		if _, done := news.Channels[n]; done || n[1] == "" || protocol.IsEphemeral(n[1]) {
			continue
		}
		if news.Channels == nil {
			news.Channels = map[Name]bool{}
		}
		delete(v.unnamed, n)
		if e, ok := v.table.get(kindName, n[0], n[1]); ok && e.names(now) {
			news.Channels[n] = true
			continue
		}
		if nodes == nil {
			nodes = v.current(now)
		}
		for _, r := range v.records {
			if r.holds(n[0], n[1]) {
				v.unnamed[n] = true
				break
			}
		}
		news.Channels[n] = v.unnamed[n] && slices.ContainsFunc(nodes, func(l listed) bool {
			h, ok := l.find(n[0], n[1])
			return ok && !v.hidden(n[0], l.topics[n[0]][0], now) && !v.hidden(n[0], &h, now)
		})
	}
	return news
}

// RecheckChannels puts in the next [News] the channels that are held but have
// no name entry. Time alone can change whether those are listed.
func (v *View) RecheckChannels() {
	v.changedChannels = slices.AppendSeq(v.changedChannels, maps.Keys(v.unnamed))
}

// noteChannels notes the channels that a change to r is about to affect.
func (v *View) noteChannels(r *record, c Change) {
	switch s := r.slots[c.Slot]; {
	case c.Channel != "":
		v.changedChannels = append(v.changedChannels, Name{c.Topic, c.Channel})
	case c.Op == opRelease && s != nil:
		for _, h := range s.topics[c.Topic] {
			v.changedChannels = append(v.changedChannels, Name{c.Topic, h.channel})
		}
	}
}

// noteProfiles notes that a slot has come, gone or been described anew.
func (v *View) noteProfiles() { v.roster, v.profilesChanged = nil, true }
