//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
)

const (
	maxBatch   = 8                      // messages in an MPUB
	maxStaged  = 20                     // open transactions, so that some cross every fault
	keyCount   = 4                      // few, so that messages of one key meet
	retryPause = 100 * time.Millisecond // after a publish fails
)

// A producer publishes one stream to one node, a command at a time.
type producer struct {
	*trial
	stream stream
	node   int
	rand   *rand.Rand
	conn   *nsq.Producer // nil after a failure
	staged []token       // prepared, and neither committed nor aborted
	stored []token       // acknowledged, and safe to repeat
}

func clientConfig() *nsq.Config {
	c := nsq.NewConfig()
	c.HeartbeatInterval, c.ReadTimeout = 2*time.Second, 5*time.Second
	// At the default timeout, one lookupd that is cut off stalls discovery for a minute.
	c.LookupdPollInterval, c.LookupdPollTimeout = 500*time.Millisecond, time.Second
	c.MaxInFlight, c.MaxAttempts = 150, 0
	return c
}

func (p *producer) run(ctx context.Context) {
	defer p.disconnect()
	pause := p.stream.pause
	if p.kills > 0 {
		pause /= killLoad
	}
	for ctxtime.Sleep(ctx, between(p.rand, 0, 2*pause)) {
		if p.connect() == nil {
			p.stream.publish(p, ctx)
		} else {
			ctxtime.Sleep(ctx, retryPause)
		}
	}
}

func (p *producer) connect() error {
	if p.conn != nil {
		return nil
	}
	conn, err := nsq.NewProducer(p.nodes[p.node].Addr(launch.TCP), clientConfig())
	if err != nil {
		return err
	}
	conn.SetLogger(nil, nsq.LogLevelMax)
	if err := conn.Ping(); err != nil {
		conn.Stop()
		return err
	}
	p.conn = conn
	return nil
}

func (p *producer) disconnect() {
	if p.conn != nil {
		p.conn.Stop()
		p.conn = nil
	}
}

// outcome judges the result of a command.
func (p *producer) outcome(err error) history.Outcome {
	if err == nil {
		return history.Acked
	}
	p.disconnect()
	if errors.As(err, new(nsq.ErrProtocol)) {
		return history.Refused
	}
	return history.Unknown
}

// message describes a publish for every channel of the stream.
func (p *producer) message() history.Message {
	m := history.Message{Node: p.node, Topic: p.stream.topic, Outcome: history.Unknown}
	for _, c := range p.stream.channels {
		m.Channels = append(m.Channels, c.name)
	}
	return m
}

// send publishes count messages like m, once.
func (p *producer) send(m history.Message, count int) {
	topic := m.Topic
	if m.Key != "" {
		topic += "?key=" + m.Key
	}
	first := p.recorder.Publish(m, count)
	var err error
	switch {
	case m.Delay > 0:
		err = p.conn.DeferredPublish(topic, m.Delay, bodyOf(first))
	case count == 1:
		err = p.conn.Publish(topic, bodyOf(first))
	default:
		err = p.conn.MultiPublish(topic, bodiesOf(first, count))
	}
	p.recorder.Answer(first, p.outcome(err))
}

func bodiesOf(first, count int) [][]byte {
	bodies := make([][]byte, count)
	for i := range bodies {
		bodies[i] = bodyOf(first + i)
	}
	return bodies
}

// A token is a message that is safe to repeat, by its number, on the node that got it.
type token struct {
	number int
	since  time.Duration // just before it was first sent
}

func (p *producer) newToken(m history.Message) token {
	return token{since: p.recorder.Now(), number: p.recorder.Publish(m, 1)}
}

// moved reports whether the node may no longer know of k.
func (p *producer) moved(k token) bool { return p.recorder.Departed(p.node, k.since) }

func (p *producer) target(option string, k token) string {
	return fmt.Sprintf("%s?%s=%d", p.stream.topic, option, k.number)
}

// insist repeats a publish until it is acknowledged, the node departs or the run ends.
func (p *producer) insist(ctx context.Context, option string, k token) history.Outcome {
	result := history.Refused
	for {
		connected := p.connect() == nil
		if p.moved(k) {
			return result
		}
		if connected {
			err := p.conn.Publish(p.target(option, k), bodyOf(k.number))
			if option == "commit" && isUnknownToken(err) && !p.moved(k) {
				return history.Acked // its prepare was, so the node owes the message
			}
			switch p.outcome(err) {
			case history.Acked:
				return history.Acked
			case history.Unknown:
				result = history.Unknown
			}
		}
		if !ctxtime.Sleep(ctx, retryPause) {
			return result
		}
	}
}

func isUnknownToken(err error) bool {
	return err != nil && strings.Contains(err.Error(), "E_NO_TRANSACTION")
}

// chase commits a message whose volume has moved, by asking each node in turn.
// If it is lost, the producer stays here, and its topic is seen to stall.
func (p *producer) chase(ctx context.Context, k token) history.Outcome {
	for node := 0; !p.recorder.Arrived(k.number); node++ {
		visitor := producer{trial: p.trial, node: node % len(p.nodes)}
		committed := visitor.connect() == nil && visitor.conn.Publish(p.target("commit", k), bodyOf(k.number)) == nil
		visitor.disconnect()
		if committed {
			break
		}
		if !ctxtime.Sleep(ctx, retryPause/4) {
			return history.Unknown
		}
	}
	return history.Acked
}

// repeat sends an acknowledged publish again, if its message has arrived.
// Otherwise the repeat could put back what the node had lost, and hide that.
func (p *producer) repeat(ctx context.Context, option string) {
	if k := p.stored[p.rand.IntN(len(p.stored))]; p.recorder.Arrived(k.number) {
		p.insist(ctx, option, k)
	}
}

// single uses PUB alone.
func (p *producer) single(context.Context) { p.send(p.message(), 1) }

// plain uses PUB, MPUB and DPUB.
func (p *producer) plain(context.Context) {
	m, count := p.message(), 1
	switch p.rand.IntN(4) {
	case 0:
		count = 1 + p.rand.IntN(maxBatch)
	case 1:
		m.Delay = between(p.rand, 0, p.maxDelay).Truncate(time.Millisecond)
	}
	p.send(m, count)
}

// keyed gives each publish one of a few keys.
func (p *producer) keyed(context.Context) {
	m := p.message()
	m.Key = fmt.Sprint("account", p.rand.IntN(keyCount))
	p.send(m, 1+p.rand.IntN(2))
}

// routed sends half its messages under a key that channel eu does not bind.
func (p *producer) routed(context.Context) {
	m := p.message()
	m.Key = "eu.paid"
	if p.rand.IntN(2) == 0 {
		m.Key, m.Channels = "us.paid", []string{"all"}
	}
	p.send(m, 1)
}

// deduplicated publishes a new message, or repeats one from any time before.
func (p *producer) deduplicated(ctx context.Context) {
	if len(p.stored) > 0 && p.rand.IntN(3) == 0 {
		p.repeat(ctx, "dedup")
		return
	}
	k := p.newToken(p.message())
	outcome := p.insist(ctx, "dedup", k)
	p.recorder.Answer(k.number, outcome)
	if outcome == history.Acked {
		p.stored = append(p.stored, k)
	}
}

// transactional prepares a message, and commits or aborts an older one. Now
// and then it repeats an earlier commit.
func (p *producer) transactional(ctx context.Context) {
	m := p.message()
	m.Outcome = history.Withheld
	if k := p.newToken(m); p.insist(ctx, "prepare", k) == history.Acked {
		p.staged = append(p.staged, k)
	}
	if len(p.staged) <= maxStaged {
		return
	}
	k := p.staged[0]
	p.staged = p.staged[1:]
	if p.rand.IntN(4) == 0 {
		p.insist(ctx, "abort", k)
		return
	}
	p.recorder.Commit(k.number)
	outcome := p.insist(ctx, "commit", k)
	if outcome != history.Acked && p.moved(k) {
		outcome = p.chase(ctx, k)
	}
	p.recorder.Answer(k.number, outcome)
	if outcome == history.Acked {
		p.stored = append(p.stored, k)
		if p.rand.IntN(4) == 0 {
			p.repeat(ctx, "commit")
		}
	}
}

func between(r *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(r.Int64N(int64(high-low)+1))
}
