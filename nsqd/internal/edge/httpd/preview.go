package httpd

import (
	"cmp"
	"net/http"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// bounded returns a topic that keeps to the request's bound, if it has one.
func (s *server) bounded(r *httpapi.Request, name string) (*node.Topic, error) {
	t, err := s.Broker.Topic(name)
	if err != nil {
		return nil, refusal(err)
	}
	bound, err := boundOf(r)
	if err != nil {
		return nil, err
	}
	return t.Within(bound), nil
}

// boundOf returns a request's bound, or nil.
func boundOf(r *httpapi.Request) (broker.Bound, error) {
	bound, ok := broker.ParseBound(r.Query.Get("bound"))
	if !ok && r.Query.Has("bound") {
		return nil, r.Invalid("bound", "want one that a preview returned")
	}
	return bound, nil
}

func positionOrNewest(r *httpapi.Request, name string) (policy.Position, error) {
	p, err := position(r, name)
	p.Kind = cmp.Or(p.Kind, policy.Newest)
	return p, err
}

func (s *server) previewTopic(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := s.topic(r, "INVALID_ARG_TOPIC")
	if err != nil {
		return err
	}
	before, err := positionOrNewest(r, "before")
	if err != nil {
		return err
	}
	p, err := t.Preview(before)
	return answer(w, struct {
		Bound      string `json:"bound"`
		Stored     int64  `json:"stored"`
		Backlog    int64  `json:"backlog"`
		Unfinished int64  `json:"unfinished"`
		Staged     int64  `json:"staged"`
	}{p.Bound.String(), p.Stored, p.Backlog, p.Unfinished, p.Staged}, err)
}

func previewChannel(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	if dead, err := r.Bool("dead", false); err != nil {
		return err
	} else if dead {
		return previewRedrive(w, r, c)
	}
	to, err := positionOrNewest(r, "to")
	if err != nil {
		return err
	}
	p, err := c.Preview(to)
	return answer(w, struct {
		Bound      string `json:"bound"`
		Unfinished int64  `json:"unfinished"`
		Replayed   int64  `json:"replayed"`
	}{p.Bound.String(), p.Unfinished, p.Replayed}, err)
}

func previewRedrive(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	o, err := redriveOptions(r)
	if err != nil {
		return err
	}
	p, err := c.PreviewRedrive(o)
	return answer(w, struct {
		Bound string `json:"bound"`
		Dead  int64  `json:"dead"`
	}{p.Bound.String(), p.Dead}, err)
}

// emptied answers an empty. NSQ's reply has no body, so only a bounded one gets a count.
func emptied(w http.ResponseWriter, r *httpapi.Request, dropped int64, err error) error {
	if !r.Query.Has("bound") {
		return refusal(err)
	}
	return answer(w, map[string]int64{"dropped": dropped}, err)
}
