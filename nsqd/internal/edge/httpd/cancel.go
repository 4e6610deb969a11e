package httpd

import (
	"errors"
	"net/http"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/replication"
)

const cancelPath = "/topic/cancel"

// cancel serves a GET too, which only counts, and only on this node.
func (s *server) cancel(w http.ResponseWriter, r *httpapi.Request) error {
	topic, err := r.Name("topic", "INVALID_ARG_TOPIC")
	if err != nil {
		return err
	}
	o, err := parseCancellation(r)
	if err != nil {
		return err
	}
	count, volumes, err := s.Broker.Cancel(topic, o)
	noTopic := errors.Is(err, broker.ErrTopicNotFound)
	if r.Query.Get("only") != onlyNode {
		volumes = replication.Coverage{}
	} else if noTopic && len(volumes.Covered)+len(volumes.Elsewhere) > 0 {
		err = nil // the caller is asking all nodes, and needs to hear of these
	}
	var bound string
	if o.Preview {
		bound = count.Bound.String()
	}
	return answer(w, struct {
		Bound       string `json:"bound,omitempty"`
		Cancelled   int    `json:"cancelled"`
		DeadLetters int    `json:"dead_letters,omitempty"`
		NoTopic     bool   `json:"no_topic,omitempty"`
		replication.Coverage
	}{bound, count.Messages, count.DeadLetters, noTopic, volumes}, err)
}

// parseCancellation refuses whatever a caller may take for a filter, and is none.
func parseCancellation(r *httpapi.Request) (o broker.Cancellation, err error) {
	if o.Erase, err = r.Bool("erase", false); err != nil {
		return o, err
	}
	if o.Within, err = boundOf(r); err != nil {
		return o, err
	}
	o.Preview = r.Method == http.MethodGet
	for name, values := range r.Query {
		switch {
		case name == "channel":
			return o, r.Invalid(name, "a cancel is for every channel")
		case name == "dedup" || name == "contains" || strings.HasPrefix(name, "h."):
			return o, invalidRequest("%.80s is no filter of a cancel: want id or key", name)
		case (name == "id" || name == "key") && len(values) > 1:
			return o, r.Invalid(name, "want only one")
		}
	}
	ids, err := messageIDs(r)
	switch o.Key = r.Query.Get("key"); {
	case err != nil:
	case len(ids) > 0 && r.Query.Has("key"):
		err = r.Invalid("key", "want either id or key")
	case len(ids) > 0:
		o.ID = ids[0]
	case !r.Query.Has("key"):
		err = missing("FILTER", "id or key is required")
	case o.Key == "":
		err = r.Invalid("key", "want a value")
	}
	return o, err
}

// adminToErase guards a cancel where it arrives. A door vouches for it from there on.
func adminToErase(h httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		erase, err := r.Bool("erase", false)
		if erase {
			err = r.Require(httpapi.Admin)
		}
		if err != nil {
			return err
		}
		return h(w, r)
	}
}

// cancel is everywhere, but a door may have dead letters of a topic without having leftovers.
func (c *call) cancel(w http.ResponseWriter) error {
	if _, err := parseCancellation(c.r); err != nil {
		return err
	}
	if _, here := c.door.server.Broker.Home(c.topic); here || c.r.Query.Has("only") {
		return c.homeOnly(w)
	}
	var home heldReply
	return c.thenLeftovers(w, &home, c.homeOnly(&home), c.r.Query)
}
