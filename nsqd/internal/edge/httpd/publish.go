package httpd

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

// defaultRequestTimeout is how long /request waits unless told.
const defaultRequestTimeout = 10 * time.Second

var errEmptyMessage = httpapi.Errorf(http.StatusBadRequest, "MSG_EMPTY", "the body is empty: want a message of at least one byte")

// counted tells OnRefusal of the failures of a route that publishes.
func (s *server) counted(publish httpapi.Handler) httpapi.Handler {
	if s.OnRefusal == nil {
		return publish
	}
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		err := publish(w, r)
		switch refused, _ := errors.AsType[*httpapi.Error](err); {
		case err == nil:
		case refused == nil || refused.Cause != nil:
			s.OnRefusal(err)
		case refused.Status == http.StatusBadRequest, refused.Status == http.StatusRequestEntityTooLarge:
			s.OnRefusal(broker.ErrInvalid)
		case refused.Status == http.StatusTooManyRequests, refused.Code == "BUSY":
			s.OnRefusal(broker.ErrLimit)
		}
		return err
	}
}

func (s *server) pub(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := r.ReadBody(s.MaxMsgSize, "MSG_TOO_BIG")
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
	return s.store(w, r, t, broker.Publish{Count: 1, Body: body})
}

func (s *server) mpub(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := r.ReadBody(s.MaxBodySize, "BODY_TOO_BIG")
	if err != nil {
		return err
	}
	t, err := s.parseTarget(r)
	if isInvalidDefer(err) {
		return s.createAndRefuse(t.topic, err)
	} else if err != nil {
		return err
	}

	var p broker.Publish
	switch binary := r.Query.Has("binary") && !off(r.Query.Get("binary")); {
	case r.Query.Get("format") == "json" && !binary: // NSQ ignores format, so no other use of it is refused
		return s.storeJSON(w, r, t, body)
	case t.ignoresBody():
		p.Count = 1
	case binary:
		p.Bodies, p.Count, err = checkBinary(body, s.MaxMsgSize, s.MaxBodySize)
	default:
		size := framedSize(body)
		if err := r.Take(size); err != nil {
			return err
		}
		p.Bodies, p.Count, err = frameLines(make([]byte, 0, size), body, s.MaxMsgSize)
	}
	switch {
	case err != nil:
		return s.createAndRefuse(t.topic, err)
	case p.Count == 0:
		return s.storeNothing(w, t)
	}
	return s.store(w, r, t, p)
}

// store publishes p to t, and replies.
func (s *server) store(w http.ResponseWriter, r *httpapi.Request, t target, p broker.Publish) error {
	if err := authorize(r, t.options); err != nil {
		return err
	}
	if err := r.Take(len(p.Body) + len(p.Bodies)); err != nil { // for the log's copy
		return err
	}
	p.Options = t.options
	batch := []broker.Publish{p}
	s.Broker.Publish(t.topic, batch)
	if err := batch[0].Err; err != nil {
		return refusal(err)
	}
	r.Release()
	first := batch[0].ID
	return replyStored(w, t, batch[0].Stored, batch[0].Duplicate, func(i int) string { return (first + protocol.ID(i)).String() })
}

// storeNothing answers an empty batch, which only creates its topic.
func (s *server) storeNothing(w http.ResponseWriter, t target) error {
	if _, err := s.Broker.CreateTopic(t.topic); err != nil {
		return refusal(err)
	}
	return replyStored(w, t, 0, false, nil)
}

// createAndRefuse keeps a habit of NSQ's: the topic is there even though the
// delay or the batch was bad. The cause matters more than a failure to create.
func (s *server) createAndRefuse(topic string, cause error) error {
	_, _ = s.Broker.CreateTopic(topic)
	return cause
}

// replyStored answers a publish with OK or, if t asks for them, with count ids.
func replyStored(w http.ResponseWriter, t target, count int, duplicate bool, id func(i int) string) error {
	if !t.ids {
		return httpapi.Text(w, protocol.OK)
	}
	httpapi.StreamJSON(w, func(out *bufio.Writer) {
		_, err := out.WriteString(`{"ids":[`)
		for i := 0; i < count && err == nil; i++ {
			if i > 0 {
				_ = out.WriteByte(',')
			}
			_, err = out.WriteString(`"` + id(i) + `"`)
		}
		_, _ = out.WriteString(`],"duplicate":` + strconv.FormatBool(duplicate) + `}`)
	})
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
	reply, err := s.Broker.Request(ctx, t.topic, body, t.options, r.Release)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return httpapi.Errorf(http.StatusGatewayTimeout, "TIMEOUT", "no reply came within %v", timeout)
	case errors.Is(err, context.Canceled): // if the caller is there to read this, the node is stopping
		return refusal(broker.ErrClosed)
	case err != nil:
		return refusal(err)
	}
	return httpapi.Bytes(w, "application/octet-stream", reply)
}
