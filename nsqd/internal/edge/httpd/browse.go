package httpd

import (
	"cmp"
	"net/http"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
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
	if len(peeked) == 0 {
		return cmp.Or[error](err, errNoMessages)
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

// A logPage is a stretch of a topic's log, or what a search has found there.
type logPage struct {
	messages []broker.Found
	next     policy.Position
	// A search has either come to the end, so that this page is the last, or
	// stopped short of it, perhaps with no message. A read is neither.
	last, stopped bool
}

func (p logPage) write(w http.ResponseWriter) {
	if p.last {
		p.next = policy.Position{}
	}
	writePage(w, p.messages, p.next.String(), func(m *broker.Found) (envelope, []byte) {
		e := newEnvelope(&m.Message)
		e.Channels = standings(m.Channels)
		return e, m.Body
	})
}

// A pager returns the page that a request asks for, from the parts that this node has.
type pager func(*httpapi.Request) (logPage, error)

func (page pager) serve(w http.ResponseWriter, r *httpapi.Request) error {
	p, err := page(r)
	if err == nil {
		p.write(w)
	}
	return err
}

// readPage serves /topic/messages.
func (s *server) readPage(r *httpapi.Request) (p logPage, err error) {
	t, from, limit, err := s.stretch(r)
	if err != nil {
		return p, err
	}
	messages, err := fetchWithin(r, func(fits broker.Fits) (messages []broker.Message, err error) {
		messages, p.next, err = t.Read(from, limit, fits)
		return messages, err
	})
	for _, m := range messages {
		p.messages = append(p.messages, broker.Found{Message: m})
	}
	return p, err
}

// stretch returns the parameters that all pagers take.
func (s *server) stretch(r *httpapi.Request) (t *node.Topic, from policy.Position, limit int, err error) {
	if t, err = s.topic(r, "INVALID_ARG_TOPIC"); err != nil {
		return nil, from, 0, err
	}
	if from, err = position(r, "from"); err != nil {
		return nil, from, 0, err
	}
	from.Kind = cmp.Or(from.Kind, policy.Oldest)
	// The names of the leader's other parts would mean something else at a door.
	if home, _ := s.Broker.Home(r.Query.Get("topic")); home.Volume != "" && from.Part == "" && r.Query.Get("only") == onlyHome {
		if from.Part = home.Volume; !t.Holds(policy.Position{Part: home.Volume}) {
			return nil, from, 0, refusal(broker.ErrTopicNotFound)
		}
	}
	limit, err = r.Int("limit", defaultLimit, 1, maxMessages)
	return t, from, limit, err
}
