package httpd

import (
	"net/http"
	"unicode/utf8"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// defaultLimit is how many messages a peek or a read shows unless told.
const defaultLimit = 100

// A page is a reply that holds messages.
type page struct {
	Messages []message `json:"messages"`
	Next     string    `json:"next,omitempty"`
}

type message struct {
	ID         string              `json:"id"`
	Seq        uint64              `json:"seq"`
	Timestamp  int64               `json:"timestamp"`
	Attempts   uint16              `json:"attempts"`
	Keys       []string            `json:"keys"`
	Headers    map[string][]string `json:"headers"`
	Body       *string             `json:"body,omitempty"`
	BodyBase64 []byte              `json:"body_base64,omitempty"`

	Receipt  string `json:"receipt,omitempty"`
	Holder   string `json:"holder,omitempty"`
	Deadline int64  `json:"deadline,omitempty"`
	Due      int64  `json:"due,omitempty"`
}

func newMessage(m *broker.Message) message {
	meta := m.Metadata()
	out := message{ID: m.ID.String(), Seq: m.Seq, Timestamp: m.Timestamp, Attempts: m.Attempts, Keys: meta.Keys, Headers: meta.Headers}
	if out.Keys == nil {
		out.Keys = []string{}
	}
	if out.Headers == nil {
		out.Headers = map[string][]string{}
	}
	if utf8.Valid(m.Body) {
		out.Body = new(string(m.Body))
	} else {
		out.BodyBase64 = m.Body
	}
	return out
}

func peek(w http.ResponseWriter, r *httpapi.Request, c *broker.Channel) error {
	var state broker.State
	switch name := r.Query.Get("state"); {
	case name == "ready", !r.Query.Has("state"):
		state = broker.Ready
	case name == "in_flight":
		state = broker.InFlight
	case name == "deferred":
		state = broker.Deferred
	default:
		return r.Invalid("state", "want ready, in_flight or deferred")
	}
	limit, err := r.Int("limit", defaultLimit, 1, maxMessages)
	if err != nil {
		return err
	}
	peeked, err := c.Peek(state, limit)
	p := page{Messages: make([]message, len(peeked))}
	for i := range peeked {
		m := newMessage(&peeked[i].Message)
		switch state {
		case broker.InFlight:
			m.Holder, m.Deadline = peeked[i].Holder, peeked[i].Until.UnixNano()
		case broker.Deferred:
			m.Due = peeked[i].Until.UnixNano()
		}
		p.Messages[i] = m
	}
	return answer(w, p, err)
}

func (s *server) read(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := s.topic(r, "INVALID_ARG_TOPIC")
	if err != nil {
		return err
	}
	from, err := position(r, "from")
	if err != nil {
		return err
	}
	if from.Kind == policy.Unset {
		from.Kind = policy.Oldest
	}
	limit, err := r.Int("limit", defaultLimit, 1, maxMessages)
	if err != nil {
		return err
	}
	messages, next, err := t.Read(from, limit)
	p := page{Messages: make([]message, len(messages)), Next: atSeq(next)}
	for i := range messages {
		p.Messages[i] = newMessage(&messages[i])
	}
	return answer(w, p, err)
}
