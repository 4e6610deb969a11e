package client

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

// metadataMark, in a user agent, asks nsqd for the metadata prefix.
const metadataMark = "+metadata"

// EnableMetadata makes consumers that are then created with config get a prefix
// on each body. Give them a [HandlerFunc], which takes it off.
func EnableMetadata(config *nsq.Config) {
	if !strings.Contains(config.UserAgent, metadataMark) {
		// In front, since nsqd cuts off a long user agent.
		config.UserAgent = metadataMark + " " + config.UserAgent
	}
}

// A Message is a delivery with its sequence, keys, headers and priority. Its Body is as
// it was published. From stock NSQ, or without [EnableMetadata], the metadata
// is zero.
type Message struct {
	*nsq.Message
	protocol.Metadata
}

// Header returns the first value of a header, or "". Names are case-sensitive.
func (m *Message) Header(name string) string {
	if values := m.Headers[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// A HandlerFunc is an [nsq.Handler] that reads metadata.
type HandlerFunc func(*Message) error

// HandleMessage takes the prefix off m.Body and calls f. If the prefix cannot
// be read, it returns an error instead, so that go-nsq requeues the message.
func (f HandlerFunc) HandleMessage(m *nsq.Message) error {
	metadata, body, err := protocol.ParseMetadata(m.Body)
	switch {
	case errors.Is(err, protocol.ErrNoMetadata):
		return f(&Message{Message: m})
	case err != nil:
		return fmt.Errorf("client: message %s: %w", m.ID[:], err)
	}
	m.Body = body
	return f(&Message{m, metadata})
}
