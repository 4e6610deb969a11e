package rig

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"
)

// Config returns go-nsq's defaults, changed to suit tests: it waits long,
// reconnects soon, never backs off and never gives up on a message. Wherever a
// helper takes a nil config, it uses this one.
func Config() *nsq.Config {
	c := nsq.NewConfig()
	c.DialTimeout, c.WriteTimeout = Patience, Patience
	c.LookupdPollInterval = 100 * time.Millisecond
	c.MaxInFlight = 100
	c.MaxAttempts, c.MaxBackoffDuration, c.DefaultRequeueDelay = 0, 0, 0
	return c
}

func orDefault(config *nsq.Config) *nsq.Config {
	if config == nil {
		return Config()
	}
	return config
}

// Producer returns a go-nsq producer for an nsqd, which stops with the test.
func (d *Daemon) Producer(t testing.TB, config *nsq.Config) *nsq.Producer {
	t.Helper()
	p, err := nsq.NewProducer(d.TCP, orDefault(config))
	Must(t, err)
	p.SetLogger(nil, nsq.LogLevelError)
	t.Cleanup(p.Stop)
	return p
}

// Consume returns a consumer that is connected to an nsqd.
func (d *Daemon) Consume(t testing.TB, topic, channel string, config *nsq.Config) *Consumer {
	t.Helper()
	c := NewConsumer(t, topic, channel, config, nil)
	Must(t, c.ConnectToNSQD(d.TCP))
	return c
}

// Discover returns a consumer that finds its nodes through this daemon's /lookup.
func (d *Daemon) Discover(t testing.TB, topic, channel string, config *nsq.Config) *Consumer {
	t.Helper()
	c := NewConsumer(t, topic, channel, config, nil)
	Must(t, c.ConnectToNSQLookupd(d.HTTP))
	return c
}

// A Consumer is a go-nsq consumer that records what it has handled.
type Consumer struct {
	*nsq.Consumer

	mu     sync.Mutex
	bodies []string
}

// NewConsumer returns a consumer that is not yet connected, and stops with the
// test. It records each message for which handle returns nil; with a nil
// handle, all of them.
func NewConsumer(t testing.TB, topic, channel string, config *nsq.Config, handle nsq.HandlerFunc) *Consumer {
	t.Helper()
	inner, err := nsq.NewConsumer(topic, channel, orDefault(config))
	Must(t, err)
	c := &Consumer{Consumer: inner}
	c.SetLogger(nil, nsq.LogLevelError)
	c.AddHandler(nsq.HandlerFunc(func(m *nsq.Message) error {
		if handle != nil {
			if err := handle(m); err != nil {
				return err
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bodies = append(c.bodies, string(m.Body))
		return nil
	}))
	t.Cleanup(c.Stop)
	return c
}

// Bodies returns what has been recorded so far, in order, repeats included.
func (c *Consumer) Bodies() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.bodies)
}

// Await waits until each of bodies has been recorded at least once.
func (c *Consumer) Await(t testing.TB, bodies ...string) {
	t.Helper()
	Eventually(t, func() error {
		seen := make(map[string]bool)
		for _, body := range c.Bodies() {
			seen[body] = true
		}
		if missing := slices.DeleteFunc(slices.Clone(bodies), func(b string) bool { return seen[b] }); len(missing) > 0 {
			return fmt.Errorf("%d of %d messages are missing, such as %.100q", len(missing), len(bodies), missing[0])
		}
		return nil
	})
}

// Close stops the consumer, and waits until it has answered all it holds and hung up.
func (c *Consumer) Close(t testing.TB) {
	t.Helper()
	c.Stop()
	select {
	case <-c.StopChan:
	case <-time.After(Patience):
		t.Fatal("the consumer did not stop")
	}
}
