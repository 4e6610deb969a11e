package httpd

import (
	"net/http"

	"github.com/millrace/millrace/nsqd/internal/node"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// defaultLimit is how many messages a peek or a read shows unless told.
const defaultLimit = 100

func peek(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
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
	peeked, err := fetchWithin(r, func(fits broker.Fits) ([]broker.Peeked, error) { return c.Peek(state, limit, fits) })
	if err != nil {
		return err
	}
	writePage(w, peeked, "", func(p *broker.Peeked) (envelope, []byte) {
		e := newEnvelope(&p.Message)
		switch state {
		case broker.InFlight:
			e.Holder, e.Deadline = p.Holder, p.Until.UnixNano()
		case broker.Deferred:
			e.Due = p.Until.UnixNano()
		}
		return e, p.Body
	})
	return nil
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
	var next policy.Position
	messages, err := fetchWithin(r, func(fits broker.Fits) (messages []broker.Message, err error) {
		messages, next, err = t.Read(from, limit, fits)
		return messages, err
	})
	if err != nil {
		return err
	}
	writePage(w, messages, next.String(), func(m *broker.Message) (envelope, []byte) { return newEnvelope(m), m.Body })
	return nil
}
