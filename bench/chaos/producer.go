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
	staged []int         // prepared, and neither committed nor aborted
	stored []int         // acknowledged, and safe to repeat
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
	for sleep(ctx, between(p.rand, 0, 2*pause)) {
		if p.connect() == nil {
			p.stream.publish(p, ctx)
		} else {
			sleep(ctx, retryPause)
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

// insist repeats a publish that is safe to repeat, until it is acknowledged or
// the run ends. The option's value is the message's number.
func (p *producer) insist(ctx context.Context, option string, n int) history.Outcome {
	result := history.Refused
	for {
		if p.connect() == nil {
			err := p.conn.Publish(fmt.Sprintf("%s?%s=%d", p.stream.topic, option, n), bodyOf(n))
			if option == "commit" && err != nil && strings.Contains(err.Error(), "E_NO_TRANSACTION") {
				return history.Acked // its prepare was, so the node owes the message
			}
			switch p.outcome(err) {
			case history.Acked:
				return history.Acked
			case history.Unknown:
				result = history.Unknown
			}
		}
		if !sleep(ctx, retryPause) {
			return result
		}
	}
}

// repeat sends an acknowledged publish again, if its message has arrived.
// Otherwise the repeat could put back what the node had lost, and hide that.
func (p *producer) repeat(ctx context.Context, option string) {
	if n := p.stored[p.rand.IntN(len(p.stored))]; p.recorder.Arrived(n) {
		p.insist(ctx, option, n)
	}
}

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
	n := p.recorder.Publish(p.message(), 1)
	outcome := p.insist(ctx, "dedup", n)
	p.recorder.Answer(n, outcome)
	if outcome == history.Acked {
		p.stored = append(p.stored, n)
	}
}

// transactional prepares a message, and commits or aborts an older one. Now
// and then it repeats an earlier commit.
func (p *producer) transactional(ctx context.Context) {
	m := p.message()
	m.Outcome = history.Withheld
	if n := p.recorder.Publish(m, 1); p.insist(ctx, "prepare", n) == history.Acked {
		p.staged = append(p.staged, n)
	}
	if len(p.staged) <= maxStaged {
		return
	}
	n := p.staged[0]
	p.staged = p.staged[1:]
	if p.rand.IntN(4) == 0 {
		p.insist(ctx, "abort", n)
		return
	}
	p.recorder.Commit(n)
	outcome := p.insist(ctx, "commit", n)
	p.recorder.Answer(n, outcome)
	if outcome == history.Acked {
		p.stored = append(p.stored, n)
		if p.rand.IntN(4) == 0 {
			p.repeat(ctx, "commit")
		}
	}
}

func between(r *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(r.Int64N(int64(high-low)+1))
}
