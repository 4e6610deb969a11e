package raw

import (
	"fmt"

	"github.com/millrace/millrace/bench/internal/body"
)

// A message frame holds a timestamp, a count of attempts, an id and the body.
const (
	idOffset   = 8 + 2
	bodyOffset = idOffset + 16
)

// Subscribe joins a channel and asks for up to ready messages in flight.
func (c *Conn) Subscribe(topic, channel string, ready int) error {
	return c.promptly(func() error {
		c.out = fmt.Appendf(c.out, "SUB %s %s\n", topic, channel)
		if err := c.expectOK(); err != nil {
			return fmt.Errorf("subscribe to %s/%s: %w", topic, channel, err)
		}
		c.out = fmt.Appendf(c.out, "RDY %d\n", ready)
		return c.flush()
	})
}

// Consume gives each message to sink and finishes it, with one write for all
// that one read brought. The sink is flushed once those FINs have been sent.
// It always returns an error: [net.ErrClosed] after Close.
func (c *Conn) Consume(sink body.Sink) error {
	for {
		if err := c.deliver(sink); err != nil {
			return err
		}
		err := c.flush()
		sink.Flush()
		if err != nil {
			return err
		}
		if err := c.fill(); err != nil {
			return err
		}
	}
}

// deliver handles every whole frame in the buffer.
func (c *Conn) deliver(sink body.Sink) error {
	for {
		kind, data, ok := c.next()
		if !ok {
			return nil
		}
		if kind != frameMessage || len(data) < bodyOffset {
			if err := c.unasked(kind, data); err != nil {
				return err
			}
			continue
		}
		if err := sink.Add(data[bodyOffset:]); err != nil {
			return err
		}
		c.out = append(c.out, "FIN 0123456789abcdef\n"...)
		*(*[16]byte)(c.out[len(c.out)-17:]) = [16]byte(data[idOffset:])
	}
}
