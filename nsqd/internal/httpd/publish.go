package httpd

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

// defaultRequestTimeout is how long /request waits unless told.
const defaultRequestTimeout = 10 * time.Second

var errEmptyMessage = httpapi.Errorf(http.StatusBadRequest, "MSG_EMPTY", "the body is empty: want a message of at least one byte")

func (s *server) pub(w http.ResponseWriter, r *httpapi.Request) error {
	sc := newScratch()
	defer sc.release()
	body, err := sc.readBody(r, s.MaxMsgSize, "MSG_TOO_BIG")
	if err != nil {
		return err
	}
	t, err := s.parseTarget(r)
	switch {
	case len(body) == 0 && !t.ignoresBody():
		return errEmptyMessage
	case isInvalidDefer(err):
		return s.createAndRefuse(t.topic, err)
	case err != nil:
		return err
	}
	sc.batch[0] = broker.Publish{Count: 1, Body: body}
	return s.store(w, r, t, sc)
}

func (s *server) mpub(w http.ResponseWriter, r *httpapi.Request) error {
	sc := newScratch()
	defer sc.release()
	body, err := sc.readBody(r, s.MaxBodySize, "BODY_TOO_BIG")
	if err != nil {
		return err
	}
	t, err := s.parseTarget(r)
	if isInvalidDefer(err) {
		return s.createAndRefuse(t.topic, err)
	} else if err != nil {
		return err
	}

	p := &sc.batch[0]
	switch binary := r.Query.Has("binary") && !off(r.Query.Get("binary")); {
	case r.Query.Has("format") && (binary || r.Query.Get("format") != "json"):
		return r.Invalid("format", "want json, and no binary parameter with it")
	case r.Query.Has("format"):
		return s.storeJSON(w, r, t, body)
	case t.ignoresBody():
		p.Count = 1
	case binary:
		p.Bodies, p.Count, err = checkBinary(body, s.MaxMsgSize, s.MaxBodySize)
	default:
		sc.framed, p.Count, err = frameLines(sc.framed[:0], body, s.MaxMsgSize)
		p.Bodies = sc.framed
	}
	switch {
	case err != nil:
		return s.createAndRefuse(t.topic, err)
	case p.Count == 0:
		return s.storeNothing(w, t)
	}
	return s.store(w, r, t, sc)
}

// store publishes sc.batch to t, and replies.
func (s *server) store(w http.ResponseWriter, r *httpapi.Request, t target, sc *scratch) error {
	if err := authorize(r, t.options); err != nil {
		return err
	}
	p := &sc.batch[0]
	p.Options = t.options
	s.Broker.Publish(t.topic, sc.batch[:])
	if p.Err != nil {
		return refusal(p.Err)
	}
	if !t.ids {
		return replyOK(w)
	}
	result := stored{IDs: make([]string, p.Stored), Duplicate: p.Duplicate}
	for i := range result.IDs {
		result.IDs[i] = (p.ID + protocol.ID(i)).String()
	}
	return httpapi.JSON(w, result)
}

// storeNothing answers an empty batch, which only creates its topic.
func (s *server) storeNothing(w http.ResponseWriter, t target) error {
	if _, err := s.Broker.CreateTopic(t.topic); err != nil {
		return refusal(err)
	}
	if t.ids {
		return httpapi.JSON(w, stored{IDs: []string{}})
	}
	return replyOK(w)
}

// createAndRefuse keeps a habit of NSQ's: the topic is there even though the
// delay or the batch was bad. The cause matters more than a failure to create.
func (s *server) createAndRefuse(topic string, cause error) error {
	_, _ = s.Broker.CreateTopic(topic)
	return cause
}

// stored is the reply to a publish with ids=1.
type stored struct {
	IDs       []string `json:"ids"`
	Duplicate bool     `json:"duplicate"`
}

// Every replyOK shares these. net/http copies headers, and never changes them.
var (
	okType = []string{"text/plain; charset=utf-8"}
	okBody = []byte(protocol.OK)
)

// replyOK is [httpapi.Text] for the hot path, with no allocation.
func replyOK(w http.ResponseWriter) error {
	w.Header()["Content-Type"] = okType
	_, _ = w.Write(okBody) // it fails only once the client has gone
	return nil
}

// notForRequests lists the options that would keep a reply from coming.
var notForRequests = []string{"reply_to", "corr", "reply", "dedup", "prepare", "commit", "abort"}

func (s *server) request(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := r.ReadBody(s.MaxMsgSize, "MSG_TOO_BIG")
	if err != nil {
		return err
	}
	if len(body) == 0 {
		return errEmptyMessage
	}
	t, err := s.parseTarget(r)
	if err != nil {
		return err
	}
	if err := refuseOptions(t.values, "does not apply to /request", notForRequests...); err != nil {
		return badOption(err)
	}
	timeout, err := r.Duration("timeout", defaultRequestTimeout, maxWait)
	if err != nil {
		return err
	}
	if timeout == 0 {
		return r.Invalid("timeout", "want a duration above zero, up to "+maxWait.String())
	}
	if err := s.startWaiting(); err != nil {
		return err
	}
	defer s.stopWaiting()

	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	reply, err := s.Broker.Request(ctx, t.topic, body, t.options)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return httpapi.Errorf(http.StatusGatewayTimeout, "TIMEOUT", "no reply came within %v", timeout)
	case errors.Is(err, context.Canceled): // if the caller is there to read this, the node is stopping
		return refusal(broker.ErrClosed)
	case err != nil:
		return refusal(err)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(reply) // it fails only once the client has gone
	return nil
}
