package tcp

import (
	"bytes"
	"context"
	"math"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// maxReplies is how many bytes of answers may wait for the end of a read.
const maxReplies = 64 << 10

// A workspace holds the work of one read that is yet to be done. At most one
// of publishes and fins has any, so doing it later changes no order.
type workspace struct {
	publishes []broker.Publish // to the connection's target
	verbs     []*verb          // the command that each came by
	fins      []protocol.ID
	failed    []int
	answers   answers
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// process carries out the commands in the inbox.
func (c *conn) process() error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	since := c.watchdog.endRead()
	c.work = workspaces.Get().(*workspace)
	used, need, err := c.execute(c.inbox.bytes())
	if earlier := c.submit(); earlier != nil {
		err = earlier
	}
	c.flushReplies()
	workspaces.Put(c.work)
	c.work = nil
	c.inbox.consume(used, need)
	if err != nil {
		return err
	}

	if used > 0 || since == 0 {
		since = c.watchdog.now()
	}
	c.awaitCommand(since)
	return nil
}

// awaitCommand starts the read timeout. A client without heartbeats may idle
// for ever, but not in the middle of a command.
func (c *conn) awaitCommand(since time.Duration) {
	if c.settings.heartbeat > 0 || !c.inbox.empty() {
		c.watchdog.beginRead(since)
	}
}

// execute carries out the whole commands in data. It returns how many bytes
// they took, and the likely length of the command that follows them.
func (c *conn) execute(data []byte) (used, need int, err error) {
	for used < len(data) {
		rest := data[used:]
		n, err := c.command(rest)
		if err == nil && n > len(rest) {
			return used, n, nil
		}
		used += min(n, len(rest))
		c.missing = missingPart{}
		if err != nil {
			return used, 0, err
		}
		if len(c.work.answers.frames) >= maxReplies {
			c.flushReplies()
		}
	}
	return used, 0, nil
}

// command carries out the command at the start of data and returns its length.
// A length beyond data means that it is incomplete, and has had no effect.
// The methods for commands with a body follow the same rule.
func (c *conn) command(data []byte) (int, error) {
	if !c.greeted {
		return c.greet(data)
	}
	if c.consumer != nil && len(c.work.publishes) == 0 {
		if n := c.gatherFins(data); n > 0 {
			return n, nil
		}
	}
	end := bytes.IndexByte(data[:min(len(data), protocol.MaxLineLength)], '\n')
	if end < 0 {
		if len(data) >= protocol.MaxLineLength {
			return 0, errLineTooLong
		}
		return len(data) + 1, nil
	}
	args := arguments{rest: bytes.TrimSuffix(data[:end], []byte{'\r'}), more: true}
	name, _ := args.next()
	n, err := c.dispatch(name, args, data[end+1:])
	return end + 1 + n, err
}

func (c *conn) greet(data []byte) (int, error) {
	n := len(protocol.MagicV2)
	if len(data) < n {
		return n, nil
	}
	if string(data[:n]) != protocol.MagicV2 {
		return n, failure{frame: protocol.CodeBadProtocol}
	}
	c.greeted = true
	c.watchdog.restart(c.settings.heartbeat)
	return n, nil
}

// dispatch returns how much of tail, the bytes after the line, the command takes.
func (c *conn) dispatch(name []byte, args arguments, tail []byte) (int, error) {
	if c.server.cfg.TLSRequired && c.info.TLS == nil && string(name) != "IDENTIFY" {
		return 0, fail(protocol.CodeInvalid, "cannot %s in current state (TLS required)", name)
	}
	switch string(name) {
	case "PUB":
		return c.publish(verbPub, args, tail)
	case "MPUB":
		return c.publish(verbMPub, args, tail)
	case "DPUB":
		return c.publish(verbDPub, args, tail)
	case "NOP":
		return 0, nil
	}
	if err := c.submit(); err != nil {
		return 0, err
	}
	switch string(name) {
	case "FIN":
		return 0, c.fin(args)
	case "RDY":
		return 0, c.rdy(args)
	case "REQ":
		return 0, c.req(args)
	case "TOUCH":
		return 0, c.touch(args)
	}
	// The rest change what may be written, so the answers before them go first.
	c.flushReplies()
	if err := c.outbox.drain(); err != nil {
		return 0, err
	}
	switch string(name) {
	case "SUB":
		return 0, c.sub(args)
	case "CLS":
		return 0, c.cls()
	case "IDENTIFY":
		return c.identify(tail)
	case "AUTH":
		return c.auth(args, tail)
	}
	return 0, fail(protocol.CodeInvalid, "invalid command %s", name)
}

// submit hands the publishes or FINs gathered so far to the broker.
func (c *conn) submit() error {
	c.submitFins()
	return c.submitPublishes()
}

func (c *conn) reply(response string) {
	c.work.answers.frames = protocol.AppendFrame(c.work.answers.frames, protocol.FrameResponse, response)
}

// refuse answers with an error that leaves the connection open.
func (c *conn) refuse(code, sentence string) {
	c.work.answers.frames = protocol.AppendFrame(c.work.answers.frames, protocol.FrameError, code+" "+sentence)
}

// flushReplies writes the replies, or leaves them to the outbox if they must wait.
func (c *conn) flushReplies() {
	a := &c.work.answers
	if len(a.frames)+len(a.waits) == 0 {
		return
	}
	if len(a.waits) > 0 || !c.outbox.idle() {
		if c.outbox == nil {
			c.outbox = newOutbox(c)
		}
		c.outbox.add(a)
		return
	}
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.flushRepliesLocked()
}

func (c *conn) flushRepliesLocked() {
	_ = c.writeLocked(c.work.answers.frames, nil) // the reader goes on to the end of what the client sent
	c.work.answers.frames = c.work.answers.frames[:0]
}

// arguments yields the words of a command line, split on single spaces.
type arguments struct {
	rest []byte
	more bool
}

func (a *arguments) next() (word []byte, ok bool) {
	word, ok = a.rest, a.more
	if i := bytes.IndexByte(word, ' '); i >= 0 {
		a.rest = word[i+1:]
		return word[:i], true
	}
	a.rest, a.more = nil, false
	return word, ok
}

// maxNumber is the most milliseconds that a [time.Duration] can hold.
const maxNumber = math.MaxInt64 / int64(time.Millisecond)

// parseNumber reads decimal digits, of which there may be none. It stops
// counting at maxNumber, which is beyond every limit.
func parseNumber(word []byte) (n int64, ok bool) {
	for _, b := range word {
		if b < '0' || b > '9' {
			return 0, false
		}
		n = min(10*n+int64(b-'0'), maxNumber)
	}
	return n, true
}

// significant returns the digits of a number above 0 as a number prints.
func significant(digits []byte) []byte { return bytes.TrimLeft(digits, "0") }

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
