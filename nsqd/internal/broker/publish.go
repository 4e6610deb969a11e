package broker

import (
	"maps"
	"regexp"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

// The headers that carry a request's return address.
const (
	HeaderReplyTo = "millrace-reply-to"
	HeaderCorr    = "millrace-corr"
)

// PublishOptions says how the messages of one publish are routed and stored.
type PublishOptions struct {
	Keys []string
	// To and ToPattern name the only channels to get the messages, whatever
	// those bind. Either implies Mandatory.
	To        []string
	ToPattern *regexp.Regexp
	// Mandatory refuses messages that no channel would get.
	Mandatory bool
	// Defer delays the messages for a time, and At, unless it is zero or past, until one.
	Defer    time.Duration
	At       time.Time
	Priority protocol.Priority
	Headers  map[string][]string

	Dedup                  string
	Prepare, Commit, Abort string

	// ReplyTo and Corr reach consumers as headers.
	ReplyTo, Corr string
	// Reply sends the messages to the return address of this request instead.
	Reply *protocol.ID
}

// A Publish is one atomic group of messages, and its result.
type Publish struct {
	Count int
	// Bodies holds Count bodies, each after its size as a big-endian uint32.
	Bodies []byte
	// Body may stand in for Bodies when Count is 1.
	Body []byte
	// Options may be nil. It is never changed.
	Options *PublishOptions
	// Moved stands in for Options when the node itself moves a message.
	Moved *meta.Meta

	// ID is that of the first of Stored consecutive messages.
	ID     protocol.ID
	Stored int
	// Duplicate means that an earlier publish stored them.
	Duplicate bool
	Err       error
}

// Size returns the bytes of the bodies alone.
func (p *Publish) Size() int {
	if len(p.Bodies) == 0 {
		return len(p.Body)
	}
	return len(p.Bodies) - 4*p.Count
}

// Plain reports whether p just appends to the topic that it names.
func (p *Publish) Plain() bool {
	o := p.Options
	return o == nil || o.Prepare == "" && o.Commit == "" && o.Abort == "" && o.Reply == nil
}

// Reset makes err, which may be nil, the whole of p's result.
func (p *Publish) Reset(err error) { p.ID, p.Stored, p.Duplicate, p.Err = 0, 0, false, err }

// WithHeader returns a copy of headers in which name has that one value.
func WithHeader(headers map[string][]string, name, value string) map[string][]string {
	with := make(map[string][]string, len(headers)+1)
	maps.Copy(with, headers)
	with[name] = []string{value}
	return with
}

// Header returns the first value of a header, or "".
func Header(headers map[string][]string, name string) string {
	if values := headers[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
