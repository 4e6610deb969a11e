package tcp

import (
	"errors"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node/pubopt"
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
	if v != verbMPub {
		if p.Body, n, err = c.body(v.name, &messageBody, tail, c.server.cfg.MaxMsgSize); err != nil || n > len(tail) {
			return n, c.malformed(err)
		}
	}
	// As in NSQ, an MPUB is authorized before its body is read, and the others after.
	if c.mpub == (mpubCheck{}) {
		if err := c.authorizePublish(v); err != nil {
			return n, err
		}
	}
	if v == verbMPub {
		if p.Count, p.Bodies, n, err = c.mpubBody(tail); err != nil || n > len(tail) {
			return n, c.malformed(err)
		}
	}
	c.submitFins()
	if p.Options, err = c.target.optionsWith(delay); err != nil {
		if earlier := c.submitPublishes(); earlier != nil {
			return n, earlier
		}
		return n, c.refusePublish(protocol.CodeBadOption, c.malformed(err))
	}
	c.work.publishes = append(c.work.publishes, p)
	c.work.verbs = append(c.work.verbs, v)
	if len(c.work.publishes) == maxBatch {
		return n, c.submitPublishes()
	}
	return n, nil
}

// malformed returns err. Unless that is nil, it counts a publish that the broker never saw.
func (c *conn) malformed(err error) error {
	if err != nil {
		c.server.cfg.OnRefusal(broker.ErrInvalid)
	}
	return err
}

// publishArguments sets the connection's target, and returns a DPUB's delay.
func (c *conn) publishArguments(v *verb, args arguments) (time.Duration, error) {
	topic, ok := args.next()
	if !ok || v == verbDPub && !args.more {
		return 0, c.malformed(tooFewArguments(v.name))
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
	if !ok {
		return 0, c.malformed(fail(protocol.CodeInvalid, "DPUB could not parse timeout %s", word))
	}
	if limit := c.server.cfg.MaxDeferTimeout.Milliseconds(); ms > limit {
		return 0, c.malformed(fail(protocol.CodeInvalid, "DPUB timeout %s out of range 0-%d", significant(word), limit))
	}
	return millis(ms), nil
}

func (c *conn) retarget(v *verb, argument string) error {
	topic, query := pubopt.Split(argument)
	t := target{argument: argument, topic: c.target.topic}
	if !protocol.ValidName(topic) {
		return c.malformed(badName(protocol.CodeBadTopic, v.name, "topic", topic))
	}
	if topic != t.topic {
		if err := c.submitPublishes(); err != nil {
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
		} else if !options.At.IsZero() {
			return nil, &pubopt.Error{Option: "at", Reason: "cannot be given with DPUB's own delay"}
		}
		options.Defer = delay
		t.deferred = &options
	}
	return t.deferred, nil
}

// submitPublishes has the batch written and readies its answers, both only as far as the
// first error that ends the connection.
func (c *conn) submitPublishes() error {
	w := c.work
	if len(w.publishes) == 0 {
		return nil
	}
	fatal := func(error) bool { return true }
	if c.settings.keepOpen {
		fatal = func(err error) bool { return refusalCode(err) == "" }
	}
	if pending := c.producer.Submit(c.target.topic, w.publishes, fatal); !pending.Done() {
		w.answers.waits = append(w.answers.waits, wait{len(w.answers.frames), pending})
		for i := range w.publishes {
			w.answers.bytes += publishOverhead + w.publishes[i].Size()
		}
	}
	answered, err := c.answerPublishes(w.publishes, w.verbs)
	c.countPublished(w.publishes[:answered])
	clear(w.publishes) // they point into the inbox
	w.publishes, w.verbs = w.publishes[:0], w.verbs[:0]
	return err
}

// answerPublishes answers a batch up to its first fatal error, which it returns.
func (c *conn) answerPublishes(batch []broker.Publish, verbs []*verb) (answered int, fatal error) {
	for i := range batch {
		switch err := batch[i].Err; {
		case err == nil:
			c.reply(protocol.OK)
			continue
		case errors.Is(err, broker.ErrUnknownOutcome):
			fatal = err // neither OK nor an error would be true
		case refusalCode(err) != "":
			fatal = c.refusePublish(refusalCode(err), err)
		default:
			fatal = brokerFailure(verbs[i].failed, verbs[i].name, err)
		}
		c.server.cfg.OnRefusal(batch[i].Err)
		if fatal != nil {
			return i, fatal
		}
	}
	return len(batch), nil
}

// refusePublish answers with one of Millrace's own codes, or returns it as the
// failure that ends the connection.
//
// In NSQ no answer follows a publish's error, and clients rely on that: pynsq
// fails all its waiting publishes, and would credit their answers to later ones.
func (c *conn) refusePublish(code string, cause error) error {
	if !c.settings.keepOpen {
		return fail(code, "%v", cause)
	}
	c.refuse(code, cause.Error())
	return nil
}

// refusalCode returns Millrace's own code for err, if it has one.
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
