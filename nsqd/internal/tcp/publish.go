package tcp

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/pubopt"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxBatch bounds the publishes handed to the broker at once.
	maxBatch = 4096
	// maxCountedTopics bounds the topics in one client's pub_counts.
	maxCountedTopics = 4096
)

// A verb is one of the commands that publish.
type verb struct{ name, failed string }

var (
	verbPub  = &verb{"PUB", protocol.CodePubFailed}
	verbMPub = &verb{"MPUB", protocol.CodeMPubFailed}
	verbDPub = &verb{"DPUB", protocol.CodeDPubFailed}
)

// A target is the parsed first argument of a publish. A connection keeps its
// last one, as the next is nearly always the same.
type target struct {
	argument string
	topic    string
	options  *broker.PublishOptions
	deferred *broker.PublishOptions // options, with the delay of the last DPUB
	err      error                  // why the options are refused
	allowed  bool                   // by the connection's current grant
}

// publish checks a PUB, MPUB or DPUB, and adds it to the batch.
func (c *conn) publish(v *verb, args arguments, tail []byte) (int, error) {
	if c.server.isStopping() {
		return 0, errStopping
	}
	delay, err := c.publishArguments(v, args)
	if err != nil {
		return 0, err
	}
	p := broker.Publish{Count: 1}
	var n int
	if v == verbMPub {
		p.Count, p.Bodies, n, err = c.mpubBody(tail)
	} else {
		p.Body, n, err = c.body(v.name, tail, c.server.cfg.MaxMsgSize, protocol.CodeBadMessage)
	}
	if err != nil || n > len(tail) {
		return n, err
	}
	if err := c.authorizePublish(v); err != nil {
		return n, err
	}
	c.settleFins()
	if p.Options, err = c.target.optionsWith(delay); err != nil {
		if earlier := c.settlePublishes(); earlier != nil {
			return n, earlier
		}
		c.refuse(protocol.CodeBadOption, err.Error())
		return n, nil
	}
	c.work.publishes = append(c.work.publishes, p)
	c.work.verbs = append(c.work.verbs, v)
	if len(c.work.publishes) == maxBatch {
		return n, c.settlePublishes()
	}
	return n, nil
}

// publishArguments sets the connection's target, and returns a DPUB's delay.
func (c *conn) publishArguments(v *verb, args arguments) (time.Duration, error) {
	topic, ok := args.next()
	if !ok || v == verbDPub && !args.more {
		return 0, tooFewArguments(v.name)
	}
	if string(topic) != c.target.argument || len(topic) == 0 {
		if err := c.retarget(v, string(topic)); err != nil {
			return 0, err
		}
	}
	if v != verbDPub {
		return 0, nil
	}
	word, _ := args.next()
	ms, ok := parseNumber(word)
	if limit := c.server.cfg.MaxDeferTimeout.Milliseconds(); !ok || ms > limit {
		return 0, fail(protocol.CodeInvalid, "DPUB delay %.32q is out of range 0-%d", word, limit)
	}
	return millis(ms), nil
}

func (c *conn) retarget(v *verb, argument string) error {
	topic, query := pubopt.Split(argument)
	t := target{argument: argument, topic: c.target.topic}
	if !protocol.ValidName(topic) {
		return badName(protocol.CodeBadTopic, v.name, "topic", topic)
	}
	if topic != t.topic {
		if err := c.settlePublishes(); err != nil {
			return err
		}
		t.topic = topic
		if query != "" {
			t.topic = strings.Clone(topic) // the broker may keep it
		}
	}
	if query != "" {
		t.options, t.err = pubopt.Parse(query, pubopt.Limits{MaxDefer: c.server.cfg.MaxDeferTimeout})
	}
	c.target = t
	return nil
}

// optionsWith returns the target's options, with a DPUB's delay if it has one.
func (t *target) optionsWith(delay time.Duration) (*broker.PublishOptions, error) {
	if t.err != nil || delay == 0 {
		return t.options, t.err
	}
	if t.deferred == nil || t.deferred.Defer != delay {
		var options broker.PublishOptions
		if t.options != nil {
			options = *t.options
		}
		if options.Defer != 0 {
			return nil, &pubopt.Error{Option: "defer", Reason: "cannot be given with DPUB's own delay"}
		}
		options.Defer = delay
		t.deferred = &options
	}
	return t.deferred, nil
}

// An mpubCheck is how far the body of an incomplete MPUB has been checked, so
// that a fault is reported when it arrives and no byte is checked twice.
type mpubCheck struct{ offset, messages int }

// mpubBody is [conn.body] for MPUB. It returns the messages without their count.
func (c *conn) mpubBody(tail []byte) (count int, bodies []byte, n int, err error) {
	cfg := &c.server.cfg
	body, n, err := c.body("MPUB", tail, cfg.MaxBodySize, protocol.CodeBadBody)
	if err != nil || len(body) < sizeLength && n > len(tail) {
		return 0, nil, n, err
	}
	if len(body) < sizeLength {
		return 0, nil, n, fail(protocol.CodeBadBody, "MPUB body is too short to hold a message count")
	}
	count = readSize(body)
	if limit := (cfg.MaxBodySize - sizeLength) / (sizeLength + 1); count <= 0 || count > limit {
		return 0, nil, n, fail(protocol.CodeBadBody, "MPUB message count %d is out of range 1-%d", count, limit)
	}
	c.cutShort = protocol.CodeBadMessage
	bodies, total := body[sizeLength:], n-2*sizeLength
	at := c.mpub
	for at.messages < count && at.offset+sizeLength <= len(bodies) {
		size := readSize(bodies[at.offset:])
		if size <= 0 || size > cfg.MaxMsgSize {
			return 0, nil, n, fail(protocol.CodeBadMessage,
				"MPUB message %d has size %d, out of range 1-%d", at.messages, size, cfg.MaxMsgSize)
		}
		at.offset += sizeLength + size
		at.messages++
	}
	switch {
	case at.offset > total || at.messages < count && at.offset+sizeLength > total:
		err = fail(protocol.CodeBadBody, "MPUB body of %d bytes is too short for its %d messages", total+sizeLength, count)
	case at.messages == count && at.offset < total:
		err = fail(protocol.CodeBadBody, "MPUB body has %d bytes after its last message", total-at.offset)
	case n > len(tail):
		c.mpub = at
	default:
		c.mpub = mpubCheck{}
	}
	return count, bodies, n, err
}

// settlePublishes stores the batch and answers it.
func (c *conn) settlePublishes() error {
	w := c.work
	if len(w.publishes) == 0 {
		return nil
	}
	c.server.cfg.Broker.Publish(c.target.topic, w.publishes)
	c.countPublished(w.publishes)
	err := c.answerPublishes(w.publishes, w.verbs)
	clear(w.publishes) // they point into the inbox
	w.publishes, w.verbs = w.publishes[:0], w.verbs[:0]
	return err
}

// answerPublishes answers a batch up to its first fatal error. If a later
// publish was stored all the same, it answers them all before it gives up.
func (c *conn) answerPublishes(batch []broker.Publish, verbs []*verb) (fatal error) {
	last := len(batch) - 1
	for last >= 0 && batch[last].Err != nil {
		last--
	}
	for i := range batch {
		err := batch[i].Err
		if err == nil {
			c.reply(protocol.OK)
			continue
		}
		if errors.Is(err, broker.ErrUnknownOutcome) {
			return err // neither OK nor an error would be true
		}
		if code := refusalCode(err); code != "" {
			c.refuse(code, err.Error())
			continue
		}
		if i > last && fatal == nil {
			return fail(verbs[i].failed, "%s failed: %v", verbs[i].name, err)
		}
		c.refuse(verbs[i].failed, fmt.Sprintf("%s failed: %v", verbs[i].name, err))
		fatal = err
	}
	return fatal
}

// refusalCode returns the code of an error that leaves the connection open.
func refusalCode(err error) string {
	switch {
	case errors.Is(err, broker.ErrTopicFull):
		return protocol.CodeTopicFull
	case errors.Is(err, broker.ErrNoRoute):
		return protocol.CodeNoRoute
	case errors.Is(err, broker.ErrNoTransaction):
		return protocol.CodeNoTransaction
	case errors.Is(err, broker.ErrInvalid), errors.Is(err, broker.ErrNoRequest):
		return protocol.CodeBadOption
	}
	return ""
}

func (c *conn) countPublished(batch []broker.Publish) {
	var messages uint64
	for i := range batch {
		if batch[i].Err == nil {
			messages += uint64(batch[i].Count)
		}
	}
	if messages == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.info.Published == nil {
		c.info.Published = map[string]uint64{}
	}
	if counts := c.info.Published; len(counts) < maxCountedTopics || counts[c.target.topic] > 0 {
		counts[c.target.topic] += messages
	}
}
