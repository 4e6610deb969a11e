package raw

import (
	"strconv"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
)

// A Publisher sends numbered bodies over a connection and awaits each answer.
type Publisher struct {
	*Conn
	template body.Template

	// command is the last PUB or MPUB, kept so that the next one like it only
	// renumbers the bodies. Its line and sizes are right-aligned in the first
	// headroom bytes, so that a change of topic moves nothing.
	command []byte
	count   int
	line    []byte
}

// headroom fits the longest command line that nsqd reads, and two sizes.
const headroom = 16384 + 8

// NewPublisher publishes bodies made from t over c.
func NewPublisher(c *Conn, t body.Template) *Publisher {
	return &Publisher{Conn: c, template: t, command: make([]byte, headroom)}
}

// Publish sends count messages, numbered from first: one by PUB, more by MPUB.
func (p *Publisher) Publish(topic string, first uint64, count int) error {
	p.number(first, count)
	if count == 1 {
		p.line = append(append(append(p.line[:0], "PUB "...), topic...), '\n')
	} else {
		p.line = append(append(append(p.line[:0], "MPUB "...), topic...), '\n')
		p.line = appendSize(appendSize(p.line, 4+len(p.command)-headroom), count)
	}
	start := headroom - len(p.line)
	copy(p.command[start:], p.line)
	if err := p.write(p.command[start:]); err != nil {
		return err
	}
	return p.expectOK()
}

// number leaves count sized bodies behind the headroom.
func (p *Publisher) number(first uint64, count int) {
	size := len(p.template)
	if count != p.count {
		p.command, p.count = p.command[:headroom], count
		for range count {
			p.command = append(appendSize(p.command, size), p.template...)
		}
	}
	for b := p.command[headroom:]; len(b) > 0; b = b[4+size:] {
		body.Stamp(b[4:4+size], first)
		first++
	}
}

// Defer pipelines count DPUBs, numbered from first, each with its own delay,
// and awaits their answers. Those must fit in the socket's buffer, so count
// should not pass a few thousand.
func (p *Publisher) Defer(topic string, first uint64, count int, delay func(seq uint64) time.Duration) error {
	return p.DeferEach(first, count, func(seq uint64) (string, time.Duration) { return topic, delay(seq) })
}

// DeferEach is Defer with a topic for each message too, which may have options.
func (p *Publisher) DeferEach(first uint64, count int, each func(seq uint64) (topic string, delay time.Duration)) error {
	for seq := first; seq < first+uint64(count); seq++ {
		topic, delay := each(seq)
		p.out = append(append(append(p.out, "DPUB "...), topic...), ' ')
		p.out = append(strconv.AppendInt(p.out, delay.Milliseconds(), 10), '\n')
		p.out = p.template.Append(appendSize(p.out, len(p.template)), seq)
	}
	for range count {
		if err := p.expectOK(); err != nil {
			return err
		}
	}
	return nil
}
