package view

import "time"

// maxSkew is how far ahead of this member's clock an entry may be. One
// further ahead would beat every honest write, so it is held back until its
// time comes.
const maxSkew = 5 * time.Minute

// A Stamp is a reading of a hybrid logical clock, in Unix nanoseconds.
type Stamp int64

func stampAt(t time.Time) Stamp { return Stamp(t.UnixNano()) }

func (s Stamp) time() time.Time { return time.Unix(0, int64(s)) }

func (s Stamp) tooFarAhead(now time.Time) bool { return s > stampAt(now.Add(maxSkew)) }

// A clock follows wall time, but stays above every stamp that it has seen.
type clock struct{ last Stamp }

func (c *clock) next(now time.Time) Stamp {
	if c.last.tooFarAhead(now) { // the wall clock was set back
		c.last = 0
	}
	c.last = max(c.last+1, stampAt(now))
	return c.last
}

func (c *clock) observe(s Stamp) { c.last = max(c.last, s) }
