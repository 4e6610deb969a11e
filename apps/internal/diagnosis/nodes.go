package diagnosis

import (
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// fullSoon is how near a full disk must be, at its present growth, to be a problem.
const fullSoon = time.Hour

func (e *exam) checkNodes() {
	for _, f := range e.Lookupds {
		e.add(Critical, lookupdUnreachable, Place{Lookupd: f.Node.Name}, "It gives no answer: %v.", f.Err)
	}
	if len(e.Stats) == 0 && len(e.Lookupds) == 0 {
		e.add(Critical, noNodes, Place{}, "No nsqd is listed.")
	}
	var configs []setting
	for _, r := range e.Stats {
		at := Place{Node: r.Node.Name}
		if r.Err != nil {
			e.add(Critical, whyMissing(r.Err), at, "Totals leave it out: %v.", r.Err)
			continue
		}
		e.checkNode(at, r.Value)
		if r.Value.ConfigPolicies != "" {
			configs = append(configs, setting{at, r.Value.ConfigPolicies})
		}
	}
	usual, others := outliers(configs)
	for _, s := range others {
		e.add(Warning, policiesDiffer, s.at, "Its config file has other policies than that of %s.", usual.at.Subject())
	}
}

func whyMissing(err error) cause {
	switch {
	case errors.Is(err, fleet.ErrLost):
		return lost
	case errors.Is(err, fleet.ErrStopped):
		return stopped
	}
	return unreachable
}

func (e *exam) checkNode(at Place, s fleet.Stats) {
	if s.Health != "OK" {
		e.add(Critical, unhealthy, at, "%s.", s.Health)
	}
	switch fullIn := e.history.FullIn[at.Node]; {
	case s.FreeBytes < 0:
	case s.FreeBytes < e.LowDisk:
		e.add(Critical, lowDisk, at, "%d MiB are free.", s.FreeBytes>>20)
	case fullIn > 0 && fullIn < fullSoon:
		e.add(Warning, diskFilling, at, "At this rate it is full in %s.", roughly(fullIn))
	case s.FreeBytes/2 < e.LowDisk:
		e.add(Notice, lowDisk, at, "%d MiB are free.", s.FreeBytes>>20)
	}
	if slices.Contains(s.FullTables, "dedup") {
		e.add(Critical, dedupFull, at, "It refuses publishes with new dedup ids until some expire.")
	}
	if slices.Contains(s.FullTables, "transactions") {
		e.add(Critical, transactionsFull, at, "It refuses new transactions until some tokens expire.")
	}
	if s.HTTPSkipsAuth {
		e.add(Warning, httpOpen, at, "TCP clients need AUTH, but whoever reaches its HTTP port can publish, empty and delete.")
	}
	if s.Draining {
		e.add(Notice, draining, at, "It refuses publishes, and has %s left.", count(s.Unfinished(), "message"))
	}
	if s.MillraceVersion == "" {
		e.add(Notice, stock, at, "It is NSQ %s: policies, seek and redrive miss it, and a crash loses messages.", s.Version)
	}
}

// A setting is one daemon's value of something that all should share.
type setting struct {
	at    Place
	value string
}

// outliers returns the first setting with the commonest value, and those with another.
func outliers(settings []setting) (usual setting, others []setting) {
	counts := make(map[string]int)
	for _, s := range settings {
		counts[s.value]++
	}
	for _, s := range settings {
		if counts[s.value] > counts[usual.value] {
			usual = s
		}
	}
	return usual, slices.DeleteFunc(settings, func(s setting) bool { return s.value == usual.value })
}
