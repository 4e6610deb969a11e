package history

import (
	"fmt"
	"slices"
	"time"
)

// clockSlack allows for due times that are rounded, or that cross a restart by
// the wall clock.
const clockSlack = 10 * time.Millisecond

// A Kind is one way to break a promise.
type Kind string

// The kinds of violation.
const (
	Lost         Kind = "lost"
	Phantom      Kind = "phantom"
	Garbled      Kind = "garbled"
	ReusedID     Kind = "reused id"
	StoredTwice  Kind = "stored twice"
	TornBatch    Kind = "torn batch"
	Early        Kind = "early"
	DueMoved     Kind = "due time moved"
	OutOfOrder   Kind = "out of order"
	Stalled      Kind = "stalled"
	FalseDepth   Kind = "false depth"
	FinishUndone Kind = "finish undone"
)

// A Violation is one broken promise.
type Violation struct {
	Kind   Kind
	Detail string
}

func (v Violation) String() string { return string(v.Kind) + ": " + v.Detail }

// Check returns every violation in a history that ends with all queues empty.
func (h *History) Check() []Violation {
	c := checker{History: h, arrivals: make([][]Delivery, len(h.Messages))}
	c.admit()
	c.losses()
	c.ids()
	c.batches()
	c.delays()
	c.deferrals()
	if h.OneHome {
		c.homeOrder()
	} else {
		c.order()
	}
	c.confirmations()
	c.progress()
	c.depths()
	return c.found
}

type checker struct {
	*History
	arrivals [][]Delivery // by message: the deliveries that admit accepted
	found    []Violation
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.found = append(c.found, Violation{kind, fmt.Sprintf(format, args...)})
}

func (d Delivery) String() string {
	return fmt.Sprintf("message %d (id %s, attempt %d) on %s/%s of node %d at %v",
		d.Number, d.ID, d.Attempts, d.Topic, d.Channel, d.Node, d.At)
}

// admit matches each delivery to a publish that allows it.
func (c *checker) admit() {
	for _, d := range c.Deliveries {
		if d.Garbled {
			c.report(Garbled, "id %s on %s/%s of node %d at %v", d.ID, d.Topic, d.Channel, d.Node, d.At)
			continue
		}
		if d.Number < 0 || d.Number >= len(c.Messages) {
			c.report(Phantom, "%v was never published", d)
			continue
		}
		switch m := c.Messages[d.Number]; {
		case m.Outcome == Refused || m.Outcome == Withheld:
			c.report(Phantom, "%v was %s", d, m.Outcome)
		case d.At < m.Sent:
			c.report(Phantom, "%v was not published until %v", d, m.Sent)
		case d.Node != m.Node && !c.Replicated && !c.departed(m.Node, 0, d.At), // it may have been prepared long before Sent
			d.Topic != m.Topic || !slices.Contains(m.Channels, d.Channel):
			c.report(Phantom, "%v was for %s/%v of node %d", d, m.Topic, m.Channels, m.Node)
		default:
			c.arrivals[d.Number] = append(c.arrivals[d.Number], d)
		}
	}
}

// departed reports whether any of a node's departures overlaps a period.
func (h *History) departed(node int, from, to time.Duration) bool {
	return slices.ContainsFunc(h.Departures, func(d Departure) bool { return d.Node == node && d.From <= to && from <= d.To })
}

// first returns the earliest of message n's deliveries that match.
func (c *checker) first(n int, match func(Delivery) bool) (first Delivery, ok bool) {
	for _, d := range c.arrivals[n] {
		if match(d) && (!ok || d.At < first.At) {
			first, ok = d, true
		}
	}
	return first, ok
}

func (c *checker) finish(n int, channel string) (Delivery, bool) {
	return c.first(n, func(d Delivery) bool { return d.Channel == channel && d.Finished })
}

// losses wants a finish on every channel, so a requeued message must come
// back. A message that any channel got was stored, answered or not.
func (c *checker) losses() {
	for n, m := range c.Messages {
		if m.Outcome != Acked && len(c.arrivals[n]) == 0 {
			continue
		}
		for _, channel := range m.Channels {
			if _, ok := c.finish(n, channel); !ok {
				c.report(Lost, "message %d (%s, sent at %v) was never finished on %s/%s of node %d",
					n, m.Outcome, m.Sent, m.Topic, channel, m.Node)
			}
		}
	}
}

// A place names one message in one channel.
type place struct {
	node               int
	topic, channel, id string
}

// ids wants one message to an id and one id to a message. A move gives a new
// id, and may be repeated after a crash.
func (c *checker) ids() {
	owners := map[place]int{}
	for n, arrivals := range c.arrivals {
		var id string
		for _, d := range arrivals {
			p := place{node: d.Node, topic: d.Topic, id: d.ID}
			if c.OneHome {
				p.node = 0
			}
			switch {
			case d.Moved:
				p.channel = d.Channel
			case id == "":
				id = d.ID
			case id != d.ID:
				c.report(StoredTwice, "%v also came as %s", d, id)
			}
			if owner, taken := owners[p]; taken && owner != n {
				c.report(ReusedID, "%v has the id of message %d", d, owner)
			}
			owners[p] = n
		}
	}
}

// batches wants an unanswered batch whole or not at all.
func (c *checker) batches() {
	for n, m := range c.Messages {
		if m.Outcome == Unknown && (len(c.arrivals[n]) == 0) != (len(c.arrivals[m.Batch]) == 0) {
			c.report(TornBatch, "only one of messages %d and %d arrived from node %d", m.Batch, n, m.Node)
		}
	}
}

func (c *checker) delays() {
	for n, m := range c.Messages {
		for _, d := range c.arrivals[n] {
			if due := m.Sent + m.Delay; d.At < due-clockSlack {
				c.report(Early, "%v was deferred until %v", d, due)
			}
		}
	}
}

// deferrals holds each node to what it said, outside a lapse, that it had
// deferred: the due time stays, and the requeue's delay passes in full.
func (c *checker) deferrals() {
	delivered := map[place][]Delivery{}
	for _, d := range c.Deliveries {
		p := place{c.keeper(d.Node), d.Topic, d.Channel, d.ID}
		delivered[p] = append(delivered[p], d)
	}
	binding := map[place]Deferral{}
	for _, f := range c.Deferrals {
		p := place{c.keeper(f.Node), f.Topic, f.Channel, f.ID}
		if was, ok := binding[p]; ok && was.Attempts == f.Attempts && (f.Due-was.Due).Abs() > clockSlack {
			c.report(DueMoved, "id %s on %s/%s of node %d was due at %v, then at %v", f.ID, f.Topic, f.Channel, f.Node, was.Due, f.Due)
		}
		if !c.lapsed(f.Node, f.Asked, f.Answered) {
			binding[p] = f
			c.requeue(f, delivered[p])
		}
	}
}

// keeper returns who must keep a node's word: on replicated topics, all nodes as one.
func (c *checker) keeper(node int) int {
	if c.Replicated {
		return 0
	}
	return node
}

func (c *checker) requeue(f Deferral, deliveries []Delivery) {
	var dues []time.Duration // a crash can repeat an attempt's number
	for _, d := range deliveries {
		if d.Attempts == f.Attempts && !d.Finished && d.At <= f.Answered {
			dues = append(dues, d.At+d.Delay)
		}
	}
	if len(dues) == 0 {
		return // deferred by its publish
	}
	due := slices.Min(dues)
	for _, d := range deliveries {
		// An earlier attempt may have been slow to arrive, but one that
		// follows a crash shows that the node forgot the count too.
		later := d.Attempts > f.Attempts || c.lapsed(f.Node, f.Answered, d.At)
		if later && d.At > f.Answered && d.At < due-clockSlack {
			c.report(Early, "%v was requeued until %v", d, due)
		}
	}
}

func (c *checker) lapsed(node int, from, to time.Duration) bool {
	return slices.ContainsFunc(c.Lapses, func(l Lapse) bool { return c.keeper(l.Node) == c.keeper(node) && l.From <= to && from <= l.To })
}

// order wants no message of an ordered channel delivered before the last
// acknowledged one of its lane is finished. A topic has one producer for each
// node, so numbers are in publish order.
func (c *checker) order() {
	type lane struct {
		node                int
		topic, channel, key string
	}
	last := map[lane]int{}
	for n, m := range c.Messages {
		for _, channel := range m.Channels {
			d, ok := c.first(n, func(d Delivery) bool { return d.Channel == channel })
			if !ok || d.Order == "" {
				continue
			}
			l := lane{node: m.Node, topic: m.Topic, channel: channel}
			if d.Order == ByKey {
				l.key = m.Key
			}
			if before, ok := last[l]; ok && !c.departed(m.Node, c.Messages[before].Sent, m.Sent) {
				if f, ok := c.finish(before, channel); ok && d.At < f.At {
					c.report(OutOfOrder, "%v overtook %v", d, f)
				}
			}
			if m.Outcome == Acked {
				last[l] = n
			}
		}
	}
}

func (c *checker) progress() {
	for _, heal := range c.Heals {
		if !c.resumed(heal) {
			c.report(Stalled, "node %d delivered nothing new from %v to %v, after %s", heal.Node, heal.At, heal.Deadline, heal.Fault)
		}
	}
}

func (c *checker) resumed(heal Heal) bool {
	inTime := func(d Delivery) bool { return d.At <= heal.Deadline }
	for n, m := range c.Messages {
		if m.Node == heal.Node && m.Sent >= heal.At && slices.ContainsFunc(c.arrivals[n], inTime) {
			return true
		}
	}
	return false
}

// depths wants each count to cover what had been acknowledged before it, and
// nothing but what had been sent by its end and has since proved to be stored.
func (c *checker) depths() {
	for _, count := range c.Counts {
		least, most := 0, 0
		for n, m := range c.Messages {
			if m.Topic != count.Topic {
				continue
			}
			if m.Outcome == Acked && m.Answered <= count.Asked {
				least++
			}
			if m.Sent <= count.Answered && (m.Outcome == Acked || len(c.arrivals[n]) > 0) {
				most++
			}
		}
		if count.Depth < least || count.Depth > most {
			c.report(FalseDepth, "the depths of %s summed to %d at %v, not %d to %d", count.Topic, count.Depth, count.Asked, least, most)
		}
	}
}
