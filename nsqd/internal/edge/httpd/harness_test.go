package httpd

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/edge/metrics"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/drainstate"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// The size limits of a test node.
const (
	testMsgSize  = 64
	testBodySize = 1024
)

// onC names the channel that most tests use.
const onC = "?topic=t&channel=c"

// A testNode is the routes over a broker in memory, with no sockets.
type testNode struct {
	t *testing.T
	*server
	router *httpapi.Router
}

type setup struct {
	fs    vfs.FS
	guard httpapi.GuardOptions
	log   io.Writer // the router's
}

func newNode(t *testing.T, with setup) *testNode {
	t.Helper()
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Logger = with.fs, "data", slog.New(slog.DiscardHandler)
	if o.FS == nil {
		o.FS = vfs.Memory()
	}
	b, err := node.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	guard, err := httpapi.NewGuard(with.guard)
	if err != nil {
		t.Fatal(err)
	}
	source := &stats.Source{Broker: b, Started: time.Unix(1700000000, 0)}
	logger := slog.New(slog.NewTextHandler(cmp.Or(with.log, io.Discard), nil))
	n := &testNode{t: t, router: httpapi.NewRouter(guard, logger), server: &server{
		waiters: make(chan struct{}, 2),
		Options: Options{
			Broker: b, Stats: source, Metrics: metrics.New().Handler(source), Drainer: &fakeDrainer{broker: b},
			Info:       Info{Hostname: "h", TCPPort: 4150, MaxHeartbeatInterval: time.Second},
			OnGone:     func(string) {},
			MaxMsgSize: testMsgSize, MaxBodySize: testBodySize, MaxReqTimeout: time.Hour, MaxDeferTimeout: time.Hour,
		},
	}}
	n.mount(n.router)
	return n
}

// withChannel returns a node that has the channel c of topic t, and the given
// messages in it.
func withChannel(t *testing.T, bodies ...string) *testNode {
	t.Helper()
	n := newNode(t, setup{})
	n.want("POST /topic/create?topic=t", "", 200)
	n.want("POST /channel/create"+onC, "", 200)
	for _, body := range bodies {
		n.want("POST /pub?topic=t", body, 200)
	}
	return n
}

// setPolicies takes triples of topic, channel and JSON fields.
func (n *testNode) setPolicies(triples ...[3]string) {
	n.t.Helper()
	var policies []policy.Policy
	for _, p := range triples {
		policies = append(policies, policy.Policy{Topic: p[0], Channel: p[1], Fields: decode[map[string]json.RawMessage](n.t, p[2])})
	}
	n.Broker.SetPolicies(policy.NewSet(policies, nil))
}

// newRequest makes a local caller's request from a line such as "GET /ping".
func newRequest(ctx context.Context, line, body string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	r.RemoteAddr, r.Host = "127.0.0.1:1234", "localhost"
	return r
}

func (n *testNode) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	n.router.ServeHTTP(w, r)
	return w
}

// start serves a request in the background.
func (n *testNode) start(ctx context.Context, line, body string) <-chan *httptest.ResponseRecorder {
	done := make(chan *httptest.ResponseRecorder, 1)
	go func() { done <- n.serve(newRequest(ctx, line, body)) }()
	return done
}

// want makes a request, checks the status and that the reply holds every part,
// and returns the reply.
func (n *testNode) want(line, body string, status int, parts ...string) string {
	n.t.Helper()
	return expect(n.t, line, n.serve(newRequest(n.t.Context(), line, body)), status, parts...)
}

func expect(t *testing.T, what string, w *httptest.ResponseRecorder, status int, parts ...string) string {
	t.Helper()
	reply := w.Body.String()
	if w.Code != status {
		t.Fatalf("%.200s: got %d %s, want %d", what, w.Code, reply, status)
	}
	for _, part := range parts {
		if !strings.Contains(reply, part) {
			t.Fatalf("%.200s: no %s in %s", what, part, reply)
		}
	}
	return reply
}

// A page is a reply that holds messages.
type page struct {
	Messages []message `json:"messages"`
	Next     string    `json:"next"`
}

type message struct {
	envelope
	Body       *string `json:"body"`
	BodyBase64 []byte  `json:"body_base64"`
}

// stored is the reply to a publish with ids=1.
type stored struct {
	IDs       []string `json:"ids"`
	Duplicate bool     `json:"duplicate"`
}

// messages makes a request whose reply is a page, and checks the bodies in it.
func (n *testNode) messages(line string, bodies ...string) []message {
	n.t.Helper()
	p := decode[page](n.t, n.want(line, "", 200, `"messages":[`))
	if len(p.Messages) != len(bodies) {
		n.t.Fatalf("%s: got %d messages, want %q", line, len(p.Messages), bodies)
	}
	for i, m := range p.Messages {
		got := string(m.BodyBase64)
		if m.Body != nil {
			got = *m.Body
		}
		if got != bodies[i] {
			n.t.Fatalf("%s: message %d is %q, want %q", line, i, got, bodies[i])
		}
	}
	return p.Messages
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}

// A fakeDrainer refuses publishes, and never gets any further.
type fakeDrainer struct {
	broker *node.Node
	status drainstate.Status
}

func (d *fakeDrainer) Start(o drainstate.Options) error {
	d.status = drainstate.Status{Draining: true, Options: o, Blockers: []drainstate.Blocker{{Topic: "t", Messages: 1, Reason: "no channel"}}}
	d.broker.SetDraining(true)
	return nil
}

func (d *fakeDrainer) Cancel() error {
	d.status = drainstate.Status{}
	d.broker.SetDraining(false)
	return nil
}

func (d *fakeDrainer) Status() drainstate.Status { return d.status }
