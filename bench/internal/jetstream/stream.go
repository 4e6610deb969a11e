package jetstream

import (
	"bytes"
	"fmt"

	"github.com/millrace/millrace/bench/internal/body"
)

// CreateStream makes a stream on file storage that takes the subject of its name,
// and returns the name of the server that leads it, if there are several.
func (c *Conn) CreateStream(name string, replicas int) (leader string, err error) {
	const request = `{"name":%q,"subjects":[%[1]q],"storage":"file","num_replicas":%d}`
	var stream info
	err = c.call("STREAM.CREATE."+name, fmt.Sprintf(request, name, replicas), &stream)
	return stream.Cluster.Leader, err
}

// CreateConsumer makes a durable pull consumer with explicit acks. As in NSQ,
// only its connections limit how many messages are in flight.
func (c *Conn) CreateConsumer(stream, name string) error {
	const request = `{"stream_name":%q,"config":{"durable_name":%q,"ack_policy":"explicit","max_ack_pending":-1}}`
	return c.call("CONSUMER.CREATE."+stream+"."+name, fmt.Sprintf(request, stream, name), nil)
}

// An info is what the API says of a stream or a consumer.
type info struct {
	Cluster  struct{ Leader string }
	Waiting  int `json:"num_pending"`
	InFlight int `json:"num_ack_pending"`
}

// Backlog returns how many messages wait for a consumer, and how many it has yet to ack.
func (c *Conn) Backlog(stream, consumer string) (waiting, inFlight int, err error) {
	var got info
	err = c.call("CONSUMER.INFO."+stream+"."+consumer, "", &got)
	return got.Waiting, got.InFlight, err
}

// A Publisher sends numbered bodies over a connection.
type Publisher struct {
	*Conn
	scratch []byte
}

// NewPublisher publishes bodies made from t over c.
func NewPublisher(c *Conn, t body.Template) *Publisher {
	return &Publisher{Conn: c, scratch: t.Append(nil, 0)}
}

// Publish sends count messages, numbered from first, in one write, and awaits their acks.
func (p *Publisher) Publish(stream string, first uint64, count int) error {
	for i := range uint64(count) {
		body.Stamp(p.scratch, first+i)
		p.ask(stream, p.scratch)
	}
	for range count {
		if _, err := p.answer(); err != nil {
			return err
		}
	}
	return nil
}

// Consume gives each message to sink and acks it, keeping up to window
// messages requested. It always returns an error: [net.ErrClosed] after Close.
func (c *Conn) Consume(stream, consumer string, window int, sink body.Sink) error {
	c.idle = sink.Flush
	next := "$JS.API.CONSUMER.MSG.NEXT." + stream + "." + consumer
	for room := window; ; room++ {
		if room > window/2 {
			c.ask(next, fmt.Appendf(nil, `{"batch":%d}`, room))
			room = 0
		}
		m, err := c.receive()
		if err != nil {
			return err
		}
		if m.status {
			return fmt.Errorf("JetStream ended a pull: %s", bytes.TrimSpace(m.payload))
		}
		if err := sink.Add(m.payload); err != nil {
			return err
		}
		c.out = append(append(append(c.out, "PUB "...), m.reply...), " 0\r\n\r\n"...)
	}
}
