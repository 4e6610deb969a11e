package httpd

import (
	"net/http"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A channelHandler serves a route whose channel has been found.
type channelHandler func(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error

// onChannel finds the channel that a request names, and hands it to h.
func (s *server) onChannel(h channelHandler) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		t, name, err := s.channelName(r)
		if err != nil {
			return err
		}
		c, err := t.Channel(name)
		if err != nil {
			return refusal(err)
		}
		return h(w, r, c)
	}
}

// confineDeadTopic keeps a limited token from a dead topic that it does not cover.
// A request uses the channel's if it is a redrive, or has dead=true.
func (s *server) confineDeadTopic(h httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		dead, _ := r.Bool("dead", false) // h refuses a bad value
		if r.Token.Limited() && (dead || r.URL.Path == "/channel/redrive") {
			if err := r.Token.Confine(s.Broker.DeadTopic(r.Query.Get("topic"), r.Query.Get("channel"))); err != nil {
				return err
			}
		}
		return h(w, r)
	}
}

// channelName returns the topic and the channel's name for a /channel route.
func (s *server) channelName(r *httpapi.Request) (*node.Topic, string, error) {
	topic, channel, err := r.TopicChannel()
	if err != nil {
		return nil, "", err
	}
	t, err := s.bounded(r, topic)
	return t, channel, err
}

// topic finds the topic that a request names. An invalid name is refused with
// the given code.
func (s *server) topic(r *httpapi.Request, invalidCode string) (*node.Topic, error) {
	name, err := r.Name("topic", invalidCode)
	if err != nil {
		return nil, err
	}
	return s.bounded(r, name)
}

// position returns the named parameter, or an unset position if it is absent.
func position(r *httpapi.Request, name string) (policy.Position, error) {
	if !r.Query.Has(name) {
		return policy.Position{}, nil
	}
	p, err := policy.ParsePosition(r.Query.Get(name))
	if err != nil {
		return p, r.Invalid(name, err.Error())
	}
	return p, nil
}

const positionForms = "oldest, newest, seq:N, id:HEX or time:TIME"

// messageIDs returns every value of the id parameter.
func messageIDs(r *httpapi.Request) ([]protocol.ID, error) {
	var ids []protocol.ID
	for _, text := range r.Query["id"] {
		id, ok := protocol.ParseID([]byte(text))
		if !ok {
			return nil, httpapi.Errorf(http.StatusBadRequest, "INVALID_ARG_ID", "id is %.80q: want 16 lowercase hex digits", text)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// receipts returns every value of the receipt parameter, of which there must
// be one.
func receipts(r *httpapi.Request) ([]string, error) {
	if !r.Query.Has("receipt") {
		return nil, missing("RECEIPT", "receipt is required: want one that /channel/pull returned")
	}
	return r.Query["receipt"], nil
}

// off reports whether a value turns one of NSQ's lenient switches off.
func off(value string) bool { return value == "false" || value == "0" }
