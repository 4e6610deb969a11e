package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/raw"
	"github.com/millrace/millrace/pkg/launch"
)

// A client makes connections to a broker, which last until the trial ends.
type client interface {
	publisher(body.Template) (publisher, error)
	// subscribe feeds sink from a goroutine of its own. An error there fails the trial.
	subscribe(topic, channel string, inFlight int, sink body.Sink) error
}

// A publisher sends count messages, numbered from first, and waits until the broker has accepted them.
type publisher interface {
	Publish(topic string, first uint64, count int) error
}

// consume runs a connection's receive loop until the trial ends.
func (t *trial) consume(conn io.Closer, loop func() error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := loop(); !errors.Is(err, net.ErrClosed) {
			t.fail(fmt.Errorf("consumer: %w", err))
		}
	})
	t.cleanup(func() {
		conn.Close()
		running.Wait()
	})
}

// rawClient loads an nsqd through package raw.
type rawClient struct {
	*nsqd
	options raw.Options
}

// shortFlush is the shortest flush timer that stock NSQ allows. Consumers ask for
// it where a rate is measured, so that the wait for the last flush counts for little.
const shortFlush = 25 * time.Millisecond

// raw returns the lean client.
func (n *nsqd) raw() rawClient {
	return rawClient{n, raw.Options{FlushTimeout: shortFlush, ReadBuffer: 256 << 10}}
}

func (c rawClient) dialPublisher(t body.Template) (*raw.Publisher, error) {
	conn, err := raw.Dial(c.Addr(launch.TCP), c.options)
	if err != nil {
		return nil, err
	}
	c.trial.cleanup(func() { conn.Close() })
	return raw.NewPublisher(conn, t), nil
}

func (c rawClient) publisher(t body.Template) (publisher, error) { return c.dialPublisher(t) }

func (c rawClient) subscribe(topic, channel string, inFlight int, sink body.Sink) error {
	conn, err := raw.Dial(c.Addr(launch.TCP), c.options)
	if err != nil {
		return err
	}
	if err := conn.Subscribe(topic, channel, inFlight); err != nil {
		conn.Close()
		return err
	}
	c.trial.consume(conn, func() error { return conn.Consume(sink) })
	return nil
}

// httpClient publishes by POST /pub, and consumes as rawClient does. It writes
// its requests itself, as net/http's client costs more than the server it would measure.
type httpClient struct{ rawClient }

func (c httpClient) publisher(t body.Template) (publisher, error) {
	conn, err := net.DialTimeout("tcp", c.Addr(launch.HTTP), startTimeout)
	if err != nil {
		return nil, err
	}
	c.trial.cleanup(func() { conn.Close() })
	replies := bufio.NewReader(conn)
	var request []byte
	return oneByOne(func(topic string, seq uint64) error {
		request = fmt.Appendf(request[:0], "POST /pub?topic=%s HTTP/1.1\r\nHost: nsqd\r\nContent-Length: %d\r\n\r\n", topic, len(t))
		request = t.Append(request, seq)
		if _, err := conn.Write(request); err != nil {
			return err
		}
		response, err := http.ReadResponse(replies, nil)
		if err == nil {
			_, err = readReply(response, "POST /pub")
		}
		return err
	}), nil
}

// oneByOne is a publisher with no batches.
type oneByOne func(topic string, seq uint64) error

func (publish oneByOne) Publish(topic string, first uint64, count int) error {
	for i := range uint64(count) {
		if err := publish(topic, first+i); err != nil {
			return err
		}
	}
	return nil
}

// goNSQClient loads an nsqd through go-nsq.
type goNSQClient struct {
	*nsqd
	flushTimeout time.Duration // 0 for go-nsq's default
}

// config is go-nsq's defaults, but with patience for a busy machine.
func (c goNSQClient) config() *nsq.Config {
	config := nsq.NewConfig()
	config.OutputBufferTimeout = cmp.Or(c.flushTimeout, config.OutputBufferTimeout)
	config.DialTimeout, config.WriteTimeout = startTimeout, startTimeout
	return config
}

func (c goNSQClient) producer() (*nsq.Producer, error) {
	producer, err := nsq.NewProducer(c.Addr(launch.TCP), c.config())
	if err != nil {
		return nil, err
	}
	producer.SetLogger(nil, nsq.LogLevelError)
	c.trial.cleanup(producer.Stop)
	return producer, producer.Ping() // connects
}

func (c goNSQClient) publisher(t body.Template) (publisher, error) {
	producer, err := c.producer()
	message := t.Append(nil, 0)
	return oneByOne(func(topic string, seq uint64) error {
		body.Stamp(message, seq)
		return producer.Publish(topic, message)
	}), err
}

func (c goNSQClient) subscribe(topic, channel string, inFlight int, sink body.Sink) error {
	return c.handle(topic, channel, inFlight, func(m *nsq.Message) error {
		defer sink.Flush()
		return sink.Add(m.Body)
	})
}

// handle runs a Consumer that is connected to the nsqd.
func (c goNSQClient) handle(topic, channel string, inFlight int, handler nsq.HandlerFunc) error {
	config := c.config()
	config.MaxInFlight = inFlight
	consumer, err := c.trial.newConsumer(topic, channel, config, handler)
	if err != nil {
		return err
	}
	return consumer.ConnectToNSQD(c.Addr(launch.TCP))
}

// newConsumer returns a Consumer with one handler, whose first error fails the trial.
func (t *trial) newConsumer(topic, channel string, config *nsq.Config, handler nsq.HandlerFunc) (*nsq.Consumer, error) {
	consumer, err := nsq.NewConsumer(topic, channel, config)
	if err != nil {
		return nil, err
	}
	consumer.SetLogger(nil, nsq.LogLevelError)
	consumer.AddHandler(nsq.HandlerFunc(func(m *nsq.Message) error {
		if err := handler(m); err != nil {
			t.fail(fmt.Errorf("consumer: %w", err))
		}
		return nil
	}))
	t.cleanup(func() {
		consumer.Stop()
		<-consumer.StopChan
	})
	return consumer, nil
}
