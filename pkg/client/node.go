package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxRequestWait is the longest timeout that /request takes.
	maxRequestWait = 5 * time.Minute
	// maxAnswer is the largest message that an nsqd can be set to take.
	maxAnswer = 1 << 30
	// maxRefusal bounds the part of an error reply that is read.
	maxRefusal = 4 << 10
)

// A Node is the HTTP API of one nsqd. It is safe for concurrent use. A call
// that nsqd refuses returns an [*Error].
type Node struct {
	// URL is like "https://q7:4152". Without a scheme it is plain HTTP.
	URL string
	// Token is a token or an AUTH secret, if the node needs one.
	Token string
	// HTTPClient makes the calls. Nil means [http.DefaultClient].
	HTTPClient *http.Client
}

// An Error is a refusal by a daemon's HTTP API.
type Error struct {
	Status int    `json:"-"`
	Code   string `json:"message"` // for programs, such as "NO_ROUTE"
	Detail string `json:"detail"`  // for people
}

func (e *Error) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%d %s: %s", e.Status, e.Code, e.Detail), ": ")
}

// Is reports a request that got no reply in time as [context.DeadlineExceeded],
// so that it does not matter which side gave up first.
func (e *Error) Is(target error) bool {
	return target == context.DeadlineExceeded && e.Code == "TIMEOUT"
}

// Request publishes body and returns the first reply to it. It waits until ctx
// ends, or for 10 seconds if ctx has no deadline, and never over 5 minutes. A
// request that got no reply stays in its topic.
//
// The node sets the return address. Of the options, only keys, headers, priority, delay
// and routing apply.
func (n Node) Request(ctx context.Context, topic string, o Options, body []byte) ([]byte, error) {
	query := url.Values{"topic": {o.Topic(topic)}}
	if deadline, ok := ctx.Deadline(); ok {
		query.Set("timeout", min(max(time.Until(deadline), time.Millisecond), maxRequestWait).String())
	}
	return n.call(ctx, http.MethodPost, "/request", query, body, maxAnswer)
}

// Finish finishes a message that came from this node. Once it returns nil, the
// finish is as durable as the topic's sync policy, and the node will not send
// the message to that channel again.
//
// After an error the message may or may not be finished, and go-nsq still
// counts it as unanswered. Finish is safe to repeat.
func (n Node) Finish(ctx context.Context, topic, channel string, m *nsq.Message) error {
	return n.finish(ctx, "/channel/fin", url.Values{"topic": {topic}, "channel": {channel}}, m, nil)
}

// Reply answers a request that came from this node, and then finishes it as
// [Node.Finish] does. The body may not be empty. A repeat after success sends
// no second answer.
func (n Node) Reply(ctx context.Context, topic, channel string, m *nsq.Message, body []byte) error {
	return n.finish(ctx, "/channel/fin", url.Values{"topic": {topic}, "channel": {channel}, "reply": {"1"}}, m, body)
}

// Reject makes a dead letter of a message that came from this node, at once, and
// then finishes it as [Node.Finish] does. The reason, which may be "", becomes its
// header millrace-reason: as valid UTF-8, and cut to 1,024 bytes. A repeat after
// success makes no second letter.
func (n Node) Reject(ctx context.Context, topic, channel string, m *nsq.Message, reason string) error {
	reason = strings.ToValidUTF8(reason, "\uFFFD")
	reason = strings.ToValidUTF8(reason[:min(len(reason), protocol.MaxReasonLength)], "") // without half a character
	return n.finish(ctx, "/channel/req", url.Values{"topic": {topic}, "channel": {channel}, "dead": {"true"}, "reason": {reason}}, m, nil)
}

func (n Node) finish(ctx context.Context, path string, query url.Values, m *nsq.Message, body []byte) error {
	query.Set("id", string(m.ID[:]))
	if _, err := n.call(ctx, http.MethodPost, path, query, body, maxAnswer); err != nil {
		return err
	}
	m.Finish() // go-nsq keeps its own count of what is in flight
	return nil
}

// call returns the body of a successful reply, if it has at most limit bytes.
func (n Node) call(ctx context.Context, method, path string, query url.Values, body []byte, limit int64) (_ []byte, err error) {
	target := strings.TrimSuffix(n.URL, "/") + path
	if !strings.Contains(n.URL, "://") {
		target = "http://" + target
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("client: %s: %w", path, err)
		}
	}()
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = query.Encode()
	if n.Token != "" {
		req.Header.Set("Authorization", "Bearer "+n.Token)
	}
	resp, err := cmp.Or(n.HTTPClient, http.DefaultClient).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, refusal(resp)
	}
	return io.ReadAll(http.MaxBytesReader(nil, resp.Body, limit))
}

func refusal(resp *http.Response) *Error {
	e := &Error{Status: resp.StatusCode}
	if json.NewDecoder(io.LimitReader(resp.Body, maxRefusal)).Decode(e) != nil || e.Code == "" {
		e.Code = http.StatusText(resp.StatusCode) // a proxy answered, or no daemon did
	}
	return e
}
