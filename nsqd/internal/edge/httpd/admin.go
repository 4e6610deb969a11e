package httpd

import (
	"math"
	"net/http"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

func (s *server) createTopic(_ http.ResponseWriter, r *httpapi.Request) error {
	name, err := r.Name("topic", "INVALID_TOPIC")
	if err != nil {
		return err
	}
	_, err = s.Broker.CreateTopic(name)
	return refusal(err)
}

// deleteTopic, like pauseTopic and like NSQ, takes an invalid name for one
// that is not found.
func (s *server) deleteTopic(_ http.ResponseWriter, r *httpapi.Request) error {
	name, err := r.Required("topic")
	if err != nil {
		return err
	}
	bound, err := boundOf(r)
	if err != nil {
		return err
	}
	return refusal(s.Broker.DeleteTopic(name, bound))
}

func (s *server) pauseTopic(paused bool) httpapi.Handler {
	return func(_ http.ResponseWriter, r *httpapi.Request) error {
		name, err := r.Required("topic")
		if err != nil {
			return err
		}
		t, err := s.Broker.Topic(name)
		if err != nil {
			return refusal(err)
		}
		return refusal(t.SetPaused(paused))
	}
}

func (s *server) emptyTopic(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := s.topic(r, "INVALID_TOPIC")
	if err != nil {
		return err
	}
	dropped, err := t.Empty()
	return emptied(w, r, dropped, err)
}

func (s *server) trim(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := s.topic(r, "INVALID_ARG_TOPIC")
	if err != nil {
		return err
	}
	before, err := position(r, "before")
	if err != nil {
		return err
	}
	if before.Kind == policy.Unset {
		return missing("BEFORE", "before is required: want %s", positionForms)
	}
	force, err := r.Bool("force", false)
	if err != nil {
		return err
	}
	trimmed, err := t.Trim(before, force)
	return answer(w, struct {
		First      uint64 `json:"first_seq"`
		FreedBytes int64  `json:"freed_bytes"`
		Dropped    int    `json:"dropped"`
	}{trimmed.First, trimmed.FreedBytes, trimmed.Dropped}, err)
}

func (s *server) createChannel(_ http.ResponseWriter, r *httpapi.Request) error {
	t, name, err := s.channelName(r)
	if err != nil {
		return err
	}
	_, err = t.CreateChannel(name)
	return refusal(err)
}

func (s *server) deleteChannel(_ http.ResponseWriter, r *httpapi.Request) error {
	t, name, err := s.channelName(r)
	if err != nil {
		return err
	}
	return refusal(t.DeleteChannel(name))
}

func emptyChannel(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	dropped, err := c.Empty()
	return emptied(w, r, dropped, err)
}

func pauseChannel(paused bool) channelHandler {
	return func(_ http.ResponseWriter, _ *httpapi.Request, c *node.Channel) error {
		return refusal(c.SetPaused(paused))
	}
}

func seek(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	to, err := position(r, "to")
	if err != nil {
		return err
	}
	if to.Kind == policy.Unset {
		return missing("TO", "to is required: want %s", positionForms)
	}
	previous, now, err := c.Seek(to)
	return answer(w, map[string]string{"previous": previous.String(), "position": now.String()}, err)
}

func redriveOptions(r *httpapi.Request) (o broker.RedriveOptions, err error) {
	if o.Limit, err = r.Int("limit", 0, 1, math.MaxInt32); err != nil {
		return o, err
	}
	if o.IDs, err = messageIDs(r); err != nil {
		return o, err
	}
	o.Discard, err = r.Bool("discard", false)
	return o, err
}

func redrive(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	o, err := redriveOptions(r)
	if err != nil {
		return err
	}
	n, err := c.Redrive(o)
	if o.Discard {
		return answer(w, map[string]int{"redriven": 0, "discarded": n}, err)
	}
	return answer(w, map[string]int{"redriven": n, "discarded": 0}, err)
}

func kick(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	client := r.Query.Get("client")
	if client == "" {
		return missing("CLIENT", "client is required: want a remote_address from /stats")
	}
	n, err := c.Kick(client)
	return answer(w, map[string]int{"requeued": n}, err)
}
