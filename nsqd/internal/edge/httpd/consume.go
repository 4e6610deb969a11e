package httpd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"unicode/utf8"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// pullOptions checks a pull, and reads its body.
func (s *server) pullOptions(r *httpapi.Request) (topic, channel string, o broker.PullOptions, err error) {
	o.RemoteAddress = r.RemoteAddr
	if topic, channel, err = r.TopicChannel(); err == nil {
		o.Max, err = r.Int("max", 1, 1, maxMessages)
	}
	if err == nil {
		o.Wait, err = r.Duration("wait", 0, maxWait)
	}
	if err == nil {
		// net/http notices that a caller has left only once the body is read.
		if _, err = io.Copy(io.Discard, http.MaxBytesReader(nil, r.Body, s.MaxMsgSize)); err != nil {
			err = invalidRequest("a pull needs no body, and this one could not be read: %v", err)
		}
	}
	return topic, channel, o, err
}

func (s *server) pull(w http.ResponseWriter, r *httpapi.Request) error {
	topic, channel, o, err := s.pullOptions(r)
	if err != nil {
		return err
	}
	if o.Wait > 0 {
		if err := s.startWaiting(); err != nil {
			return err
		}
		defer s.stopWaiting()
	}

	pulled, err := fetchWithin(r, func(fits broker.Fits) ([]broker.Pulled, error) {
		o.Fits = fits
		defer func() { o.Wait = 0 }() // a later try holds memory, so it must not wait
		return s.Broker.Pull(r.Context(), topic, channel, o)
	})
	if r.Context().Err() != nil { // the caller has left, or the node is stopping
		s.abandon(topic, channel, pulled)
		return errNoMessages
	} else if len(pulled) == 0 {
		return cmp.Or[error](err, errNoMessages)
	}
	written := writePage(w, pulled, "", func(p *broker.Pulled) (envelope, []byte) {
		e := newEnvelope(&p.Message)
		e.Receipt = p.Receipt
		return e, p.Body
	})
	if !written || http.NewResponseController(w).Flush() != nil {
		s.abandon(topic, channel, pulled)
	}
	return nil
}

// abandon puts back messages that the caller never got. If their channel has
// gone, so have they.
func (s *server) abandon(topic, channel string, pulled []broker.Pulled) {
	if len(pulled) == 0 {
		return
	}
	if t, err := s.Broker.Topic(topic); err == nil {
		if c, err := t.Channel(channel); err == nil {
			c.Abandon(pulled)
		}
	}
}

var errOneReply = invalidRequest("reply answers one request: want exactly one receipt or id")

func (s *server) finish(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) (err error) {
	o := broker.FinishOptions{Receipts: r.Query["receipt"]}
	if o.IDs, err = messageIDs(r); err != nil {
		return err
	}
	if o.UpTo, err = position(r, "upto"); err != nil {
		return err
	}
	reply, err := r.Bool("reply", false)
	if err != nil {
		return err
	}
	switch named, upTo := len(o.Receipts)+len(o.IDs), o.UpTo.Kind != policy.Unset; {
	case named == 0 && !upTo:
		return missing("RECEIPT", "receipt, id or upto is required")
	case named > 0 && upTo:
		return invalidRequest("upto does not combine with receipt or id")
	case reply && named != 1:
		return errOneReply
	}
	if reply {
		if o.Reply, err = r.ReadBody(s.MaxMsgSize, "MSG_TOO_BIG"); err != nil {
			return err
		}
		if len(o.Reply) == 0 {
			return errEmptyMessage
		}
	}
	n, err := evenUndelivered(r, o, c.Finish)
	return answer(w, map[string]int{"finished": n}, err)
}

// evenUndelivered calls finish, and if that covers a message which no consumer has
// had, calls it again for an admin.
func evenUndelivered(r *httpapi.Request, o broker.FinishOptions, finish func(broker.FinishOptions) (int, error)) (int, error) {
	n, err := finish(o)
	if !errors.Is(err, broker.ErrUndelivered) {
		return n, err
	}
	if denied := r.Require(httpapi.Admin); denied != nil {
		return 0, httpapi.Errorf(http.StatusForbidden, "FORBIDDEN", "%v, which needs a token that has the admin scope", err)
	}
	o.Undelivered = true
	return finish(o)
}

// reject serves a requeue with dead=true.
func reject(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) (err error) {
	o, reason := broker.FinishOptions{Receipts: r.Query["receipt"]}, r.Query.Get("reason")
	switch o.IDs, err = messageIDs(r); {
	case err != nil:
		return err
	case len(o.Receipts)+len(o.IDs) == 0:
		return missing("RECEIPT", "receipt or id is required")
	case r.Query.Has("delay"):
		return r.Invalid("delay", "it does not combine with dead=true")
	case len(reason) > protocol.MaxReasonLength || !utf8.ValidString(reason):
		return r.Invalid("reason", fmt.Sprintf("want up to %d bytes of UTF-8", protocol.MaxReasonLength))
	}
	n, err := evenUndelivered(r, o, func(o broker.FinishOptions) (int, error) { return c.Reject(o, reason) })
	return answer(w, map[string]int{"dead": n}, err)
}

func (s *server) requeue(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	switch dead, err := r.Bool("dead", false); {
	case err != nil:
		return err
	case dead:
		return reject(w, r, c)
	case r.Query.Has("reason"):
		return r.Invalid("reason", "it needs dead=true")
	}
	held, err := receipts(r)
	if err != nil {
		return err
	}
	delay, err := r.Duration("delay", 0, s.MaxReqTimeout)
	if err != nil {
		return err
	}
	return answer(w, map[string]int{"requeued": len(held)}, c.Requeue(held, delay))
}

func touch(w http.ResponseWriter, r *httpapi.Request, c *node.Channel) error {
	held, err := receipts(r)
	if err != nil {
		return err
	}
	return answer(w, map[string]int{"touched": len(held)}, c.Touch(held))
}
