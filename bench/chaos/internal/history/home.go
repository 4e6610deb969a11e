package history

import "slices"

// This file checks what topics with scope = "cluster" promise across nodes.

// homeOrder wants no message of an ordered channel delivered before those of its
// lane are finished that had been acknowledged when it was sent, by whichever nodes.
func (c *checker) homeOrder() {
	type lane struct{ topic, channel, key string }
	finishes := map[lane][]Delivery{} // of acknowledged messages
	for n, m := range c.Messages {
		for _, channel := range m.Channels {
			d, ok := c.first(n, func(d Delivery) bool { return d.Channel == channel })
			if !ok || d.Order == "" {
				continue
			}
			l := lane{topic: m.Topic, channel: channel}
			if d.Order == ByKey {
				l.key = m.Key
			}
			overtaken := func(f Delivery) bool { return c.Messages[f.Number].Answered <= m.Sent && d.At < f.At }
			if i := slices.IndexFunc(finishes[l], overtaken); i >= 0 {
				c.report(OutOfOrder, "%v overtook %v", d, finishes[l][i])
			}
			if f, ok := c.finish(n, channel); ok && m.Outcome == Acked {
				finishes[l] = append(finishes[l], f)
			}
		}
	}
}

// confirmations wants no message in a pull that began after its finish was confirmed.
func (c *checker) confirmations() {
	for _, f := range c.Confirmations {
		for _, n := range f.Numbers {
			if n < 0 || n >= len(c.Messages) {
				continue // admit has reported it
			}
			if d, ok := c.first(n, func(d Delivery) bool { return d.Channel == f.Channel && d.Asked > f.At }); ok {
				c.report(FinishUndone, "%v was confirmed as finished at %v", d, f.At)
			}
		}
	}
}
