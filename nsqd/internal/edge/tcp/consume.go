package tcp

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// finLength is the length of a FIN in its usual form.
const finLength = len("FIN ") + protocol.IDLength + len("\n")

func (c *conn) sub(args arguments) error {
	if c.info.State != stateInit {
		return wrongState("SUB")
	}
	if c.settings.heartbeat == 0 {
		return fail(protocol.CodeInvalid, "cannot SUB with heartbeats disabled")
	}
	first, _ := args.next()
	second, ok := args.next()
	topic, channel := string(first), string(second)
	switch {
	case !ok:
		return tooFewArguments("SUB")
	case !protocol.ValidName(topic):
		return badName(protocol.CodeBadTopic, "SUB", "topic", topic)
	case !protocol.ValidName(channel):
		return badName(protocol.CodeBadChannel, "SUB", "channel", channel)
	}
	if err := c.authorizeSubscribe(topic, channel); err != nil {
		return err
	}
	consumer, err := c.server.cfg.Node.Subscribe(topic, channel, broker.ConsumerOptions{
		Peer:          c,
		RemoteAddress: c.info.RemoteAddress,
		MsgTimeout:    c.settings.msgTimeout,
		SampleRate:    c.info.SampleRate,
		Locality:      c.locality(),
	})
	if full, ok := errors.AsType[broker.ConsumerLimitError](err); ok {
		return fail(protocol.CodeSubFailed, "SUB failed consumers for %s:%s exceeds limit of %d", topic, channel, full.Limit)
	} else if err != nil {
		return brokerFailure(protocol.CodeSubFailed, "SUB", err)
	}
	c.mu.Lock()
	c.consumer, c.info.State = consumer, stateSubscribed
	c.mu.Unlock()
	c.pump.start(newSender(c).run)
	c.reply(protocol.OK)
	c.flushReplies() // before a RDY lets a message overtake it
	return nil
}

func (c *conn) locality() broker.Locality {
	switch cfg := &c.server.cfg; {
	case cfg.TopologyAware && cfg.Zone != "" && cfg.Zone == c.info.Zone:
		return broker.SameZone
	case cfg.TopologyAware && cfg.Region != "" && cfg.Region == c.info.Region:
		return broker.SameRegion
	}
	return broker.Global
}

func (c *conn) rdy(args arguments) error {
	switch c.info.State {
	case stateInit:
		return wrongState("RDY")
	case stateClosing:
		return nil
	}
	count := int64(1)
	if word, given := args.next(); given {
		var ok bool
		if count, ok = parseNumber(word); !ok {
			return fail(protocol.CodeInvalid, "RDY could not parse count %s", word)
		}
		if limit := c.server.cfg.MaxRdyCount; count > int64(limit) {
			return fail(protocol.CodeInvalid, "RDY count %s out of range 0-%d", significant(word), limit)
		}
	}
	c.consumer.SetReady(int(count))
	return nil
}

func (c *conn) cls() error {
	if c.info.State != stateSubscribed {
		return wrongState("CLS")
	}
	c.consumer.SetReady(0)
	c.mu.Lock()
	c.info.State = stateClosing
	c.mu.Unlock()
	c.reply(protocol.CloseWait)
	return nil
}

// gatherFins takes the well-formed FINs at the start of data, and returns
// their length. It leaves any other form to [conn.fin].
func (c *conn) gatherFins(data []byte) int {
	rest, fins := data, c.work.fins
	for len(rest) >= finLength && string(rest[:4]) == "FIN " && rest[finLength-1] == '\n' {
		id, ok := protocol.ParseID(rest[4 : finLength-1])
		if !ok {
			break
		}
		rest, fins = rest[finLength:], append(fins, id)
	}
	c.work.fins = fins
	return len(data) - len(rest)
}

func (c *conn) submitFins() {
	w := c.work
	if len(w.fins) == 0 {
		return
	}
	w.failed = c.consumer.Finish(w.fins, w.failed[:0])
	for _, i := range w.failed {
		c.notHeld(protocol.CodeFinFailed, "FIN", protocol.AppendID(nil, w.fins[i]))
		if len(w.answers.frames) >= maxReplies {
			c.flushReplies()
		}
	}
	w.fins = w.fins[:0]
}

func (c *conn) fin(args arguments) error {
	word, err := c.idArgument("FIN", &args)
	if err != nil {
		return err
	}
	if id, ok := protocol.ParseID(word); ok {
		c.work.fins = append(c.work.fins, id)
	} else {
		c.notHeld(protocol.CodeFinFailed, "FIN", word)
	}
	return nil
}

func (c *conn) req(args arguments) error {
	word, err := c.idArgument("REQ", &args)
	if err != nil {
		return err
	}
	delay, _ := args.next()
	ms, ok := parseNumber(delay)
	if !ok {
		return fail(protocol.CodeInvalid, "REQ could not parse timeout %s", delay)
	}
	if id, ok := protocol.ParseID(word); !ok || !c.consumer.Requeue(id, millis(ms)) {
		c.notHeld(protocol.CodeReqFailed, "REQ", word)
	}
	return nil
}

func (c *conn) touch(args arguments) error {
	word, err := c.idArgument("TOUCH", &args)
	if err != nil {
		return err
	}
	if id, ok := protocol.ParseID(word); !ok || !c.consumer.Touch(id) {
		c.notHeld(protocol.CodeTouchFailed, "TOUCH", word)
	}
	return nil
}

// idArgument makes the checks that FIN, REQ and TOUCH share. To a client ids
// are opaque, so one of the right length is at worst not in flight.
func (c *conn) idArgument(command string, args *arguments) ([]byte, error) {
	if c.info.State == stateInit {
		return nil, wrongState(command)
	}
	word, ok := args.next()
	if !ok || command == "REQ" && !args.more {
		return nil, tooFewArguments(command)
	}
	if len(word) != protocol.IDLength {
		return nil, fail(protocol.CodeInvalid, "invalid message ID").because("%s %q: want %d bytes", command, word, protocol.IDLength)
	}
	return word, nil
}

// notHeld answers a command that names a message which this client does not hold.
func (c *conn) notHeld(code, command string, word []byte) {
	reason := "ID not in flight"
	if id, ok := protocol.ParseID(word); ok && c.consumer.InFlight(id) {
		reason = "client does not own message"
	}
	c.refuse(code, fmt.Sprintf("%s %s failed %s", command, word, reason))
}
