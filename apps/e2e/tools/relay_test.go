package tools

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// An endpoint answers with given statuses and then with 200, and describes the
// requests that got a 200.
type endpoint struct {
	url      string
	mu       sync.Mutex
	accepted []string
}

func newEndpoint(t *testing.T, describe func(r *http.Request, body string) string, statuses ...int) *endpoint {
	e := new(endpoint)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		e.mu.Lock()
		defer e.mu.Unlock()
		if len(statuses) > 0 {
			w.Header().Set("Location", "/moved")
			w.WriteHeader(statuses[0])
			statuses = statuses[1:]
		} else if err == nil {
			e.accepted = append(e.accepted, describe(r, string(body)))
		}
	}))
	t.Cleanup(server.Close)
	e.url = server.URL
	return e
}

func (e *endpoint) expect(t *testing.T, want ...string) {
	t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	rig.ExpectSame(t, e.accepted, want)
}

func justBody(_ *http.Request, body string) string { return body }

// relay publishes bodies, and runs a tool until it has finished them all.
func relay(t *testing.T, kit rig.Kit, program string, bodies []string, args ...string) (topic, log string) {
	t.Helper()
	node, topic := sharedNode(t), rig.Name(t)
	node.Create(t, topic, program)
	node.Publish(t, topic, bodies...)
	node.AwaitChannel(t, topic, program, rig.Object{"depth": len(bodies)})
	p := start(t, kit, program, slices.Concat([]string{"--nsqd-tcp-address", node.TCP, "--topic", topic}, retryAtOnce, args)...)
	node.AwaitChannel(t, topic, program, drained)
	if kit == rig.Stock {
		return topic, ""
	}
	return topic, p.stop(t).Stderr
}

func TestToHTTPPosts(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		e := newEndpoint(t, func(r *http.Request, body string) string {
			return fmt.Sprint(r.Method, " ", r.Header.Get("Content-Type"), " ", r.UserAgent(), " ", r.Header.Get("X-Team"), " ", body)
		}, http.StatusInternalServerError)
		relay(t, kit, "nsq_to_http", []string{"a", "b"}, "--post", e.url, "--content-type=text/plain", "--header=X-Team: red")
		e.expect(t, "POST text/plain nsq_to_http v1.3.0 red a", "POST text/plain nsq_to_http v1.3.0 red b")
	})
}

func TestToHTTPGets(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		e := newEndpoint(t, func(r *http.Request, _ string) string { return r.URL.RequestURI() }, http.StatusNoContent)
		relay(t, kit, "nsq_to_http", []string{"a b&c=/"}, "--get", e.url+"/i%%20n?m=%s")
		e.expect(t, "/i%20n?m=a+b%26c%3D%2F")
	})
}

func TestToHTTPModes(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, flag string
		aAnswers   []int
		a, b       string
	}{
		{"round-robin takes turns", "--mode=round-robin", nil, "1 3", "2 4"},
		{"hostpool rests a failed one", "--mode=hostpool", slices.Repeat([]int{503}, 100), "", "1 2 3 4"},
		{"all sends to all", "--mode=all", nil, "1 2 3 4", "1 2 3 4"},
		{"a redirect that drops the body fails", "--mode=all", []int{302}, "1 2 3 4", "1 2 3 4"},
		{"sample finishes the rest", "--sample=0", nil, "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			a, b := newEndpoint(t, justBody, tc.aAnswers...), newEndpoint(t, justBody)
			relay(t, rig.Millrace, "nsq_to_http", []string{"1", "2", "3", "4"}, "--post", a.url, "--post", b.url, "-n=1", tc.flag)
			a.expect(t, strings.Fields(tc.a)...)
			b.expect(t, strings.Fields(tc.b)...)
		})
	}
}

func TestToNSQBridgeSkipsADeadDestination(t *testing.T) {
	t.Parallel()
	far, bodies := rig.Millrace.NSQD(t), rig.Bodies(300)
	topic, log := relay(t, rig.Millrace, "nsq_to_nsq", bodies, "--status-every=100",
		"--destination-nsqd-tcp-address", stoppedDaemon(t).TCP, "--destination-nsqd-tcp-address", far.TCP)
	rig.ExpectSame(t, far.Subscribe(t, topic, "c", 300).Drain(300), bodies)
	expect(t, rig.Result{Stderr: log}, 0, "requeueing message", "requests=100 failed=0")
}

func TestToNSQBridgeFilters(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, out := sharedNode(t), rig.Name(t)
		relay(t, kit, "nsq_to_nsq", []string{
			`{"z":2.0,"kind":"7","secret":1,"a":"x"}`, `not JSON`, `{"kind":"8"}`, `{"a":"no kind"}`, `{"kind":7,"z":0.5}`,
		}, "--destination-nsqd-tcp-address", node.TCP, "--destination-topic", out,
			"--require-json-field=kind", "--require-json-value=7", "--whitelist-json-field=z", "--whitelist-json-field=a")
		node.Get(t, "/topic/messages?topic="+out).JSON().Expect(t, rig.Object{"messages": []rig.Object{
			{"body": `{"a":"x","z":2}`}, {"body": `{"z":0.5}`},
		}})
	})
}

func TestToHTTPOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	outage := slices.Repeat([]int{http.StatusServiceUnavailable}, 20)
	e := newEndpoint(t, justBody, outage...)
	relay(t, rig.Millrace, "nsq_to_http", []string{"a"}, "--post", e.url)
	e.expect(t, "a")

	e = newEndpoint(t, justBody, outage...)
	_, log := relay(t, rig.Millrace, "nsq_to_http", []string{"a"}, "--post", e.url, "--consumer-opt=max_attempts,2")
	e.expect(t)
	expect(t, rig.Result{Stderr: log}, 0, "giving up")
}

func TestToNSQBridgeOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	node, far, topic := sharedNode(t), rig.Millrace.NSQD(t, "--max-msg-size=1"), rig.Name(t)
	node.Publish(t, topic, "too long")
	start(t, rig.Millrace, "nsq_to_nsq", slices.Concat(retryAtOnce,
		[]string{"--nsqd-tcp-address", node.TCP, "--topic", topic, "--destination-nsqd-tcp-address", far.TCP})...)
	node.AwaitChannel(t, topic, "nsq_to_nsq", rig.Object{"client_count": 1})
	rig.Eventually(t, func() error {
		var channel struct {
			Requeued int `json:"requeue_count"`
		}
		rig.Must(t, json.Unmarshal([]byte(node.Channel(t, topic, "nsq_to_nsq").String()), &channel))
		if channel.Requeued < 20 {
			return fmt.Errorf("requeued %d times", channel.Requeued)
		}
		return nil
	})
	far.Restart(t, "--max-msg-size=100")
	rig.ExpectSame(t, far.Subscribe(t, topic, "c", 1).Drain(1), []string{"too long"})
}

func TestToNSQBridgeCarriesKeysAndHeaders(t *testing.T) {
	t.Parallel()
	node := sharedNode(t)
	for flag, want := range map[string]string{
		"--bodies-only=false": `"keys":["eu","a b"],"headers":{"team":["red"]},"body":"x"`,
		"--bodies-only":       `"keys":[],"headers":{},"body":"x"`,
	} {
		in, out := rig.Name(t), rig.Name(t)
		node.Post(t, "/pub?key=eu&key=a+b&h.team=red&reply_to=answers&topic="+in, "x").Is("OK")
		start(t, rig.Millrace, "nsq_to_nsq", flag, "--nsqd-tcp-address", node.TCP, "--topic", in,
			"--destination-nsqd-tcp-address", node.TCP, "--destination-topic", out)
		node.AwaitTopic(t, out, rig.Object{"depth": 1})
		expect(t, rig.Result{Stdout: node.Get(t, "/topic/messages?topic="+out).Body}, 0, want)
	}
}

// A refusal closes the connection, and so fails the publishes behind it too.
func TestToNSQBridgeGetsPastARefusedMessage(t *testing.T) {
	t.Parallel()
	node, far, topic := sharedNode(t), rig.Millrace.NSQD(t, "--max-msg-size=1"), rig.Name(t)
	letters := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
	node.Publish(t, topic, append([]string{"too long"}, letters...)...)
	start(t, rig.Millrace, "nsq_to_nsq", "--nsqd-tcp-address", node.TCP, "--topic", topic, "--destination-nsqd-tcp-address", far.TCP,
		"--consumer-opt=max_requeue_delay,1s", "--consumer-opt=max_backoff_duration,0s")
	node.AwaitChannel(t, topic, "nsq_to_nsq", rig.Object{"depth": 0, "in_flight_count": 0, "deferred_count": 1})
	arrived := rig.Result{Stdout: far.Get(t, "/topic/messages?limit=1000&topic="+topic).Body}
	for _, letter := range letters {
		expect(t, arrived, 0, `"body":"`+letter+`"`)
	}
}
