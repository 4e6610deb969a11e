package httpd

import (
	"context"
	"errors"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

const (
	pullC = "POST /channel/pull" + onC
	peekC = "GET /channel/peek" + onC
)

func TestPullThenSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t, "a", "b", "c", "d")
		n.want(peekC+"&limit=1", "", 200, `"seq":1,`, `"keys":[],"headers":{},"body":"a"}]}`)
		got := n.messages(pullC+"&max=3", "a", "b", "c")

		n.want("POST /channel/fin"+onC+"&receipt="+got[0].Receipt, "", 200, `{"finished":1}`)
		n.want("POST /channel/fin"+onC+"&receipt="+got[0].Receipt, "", 200)
		n.want("POST /channel/req"+onC+"&delay=10m&receipt="+got[1].Receipt, "", 200, `{"requeued":1}`)
		n.want("POST /channel/touch"+onC+"&receipt="+got[1].Receipt, "", 409, "STALE_RECEIPT")
		if due, want := n.messages(peekC+"&state=deferred", "b")[0].Due, time.Now().Add(10*time.Minute); due != want.UnixNano() {
			t.Errorf("due at %v, want %v", time.Unix(0, due), want)
		}

		time.Sleep(30 * time.Second)
		n.want("POST /channel/touch"+onC+"&receipt="+got[2].Receipt, "", 200, `{"touched":1}`)
		held := n.messages(peekC+"&state=in_flight", "c")[0]
		if want := time.Now().Add(time.Minute); held.Holder != "127.0.0.1:1234" || held.Deadline != want.UnixNano() {
			t.Errorf("held by %q until %v, want the caller until %v", held.Holder, time.Unix(0, held.Deadline), want)
		}

		n.want("POST /channel/fin"+onC+"&id="+got[2].ID, "", 200, `{"finished":1}`)
		n.want("POST /channel/fin"+onC+"&upto=newest", "", 200, `{"finished":2}`)
		n.want("GET /stats?format=json", "", 200, `"depth":0,"backend_depth":0,"in_flight_count":0,"deferred_count":0`)
	})
}

func TestLongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, setup{})
		began := time.Now()
		n.messages(pullC + "&wait=20s")
		if waited := time.Since(began); waited != 20*time.Second {
			t.Errorf("an empty poll took %v, want 20s", waited)
		}

		poll := n.start(t.Context(), pullC+"&wait=1m", "")
		synctest.Wait()
		n.want("POST /mpub?topic=t&defer=5000", "late", 200)
		expect(t, "poll", <-poll, 200, `"body":"late"`, `"attempts":1`)
		if waited := time.Since(began); waited != 25*time.Second {
			t.Errorf("a deferred message came after %v, want 25s", waited)
		}
	})
}

func TestWaitersAreLimitedAndEndWithTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t)
		ctx, stop := context.WithCancel(t.Context())
		poll := n.start(ctx, pullC+"&wait=5m", "")
		request := n.start(ctx, "POST /request?topic=other", "m")
		synctest.Wait()
		n.want(pullC+"&wait=1s", "", 429, "LIMIT_REACHED")
		n.want("POST /request?topic=t", "m", 429, "LIMIT_REACHED")
		n.messages(pullC) // it does not wait

		stop()
		expect(t, "poll", <-poll, 200, `{"messages":[]}`)
		expect(t, "request", <-request, 503, "EXITING")
		n.messages(pullC + "&wait=1s")
	})
}

// A brokenWriter stands for a connection whose peer has gone.
type brokenWriter struct{ *httptest.ResponseRecorder }

func (brokenWriter) FlushError() error { return errors.New("broken pipe") }

func TestACallerThatLeftTakesNothing(t *testing.T) {
	n := withChannel(t, "a")
	gone, leave := context.WithCancel(t.Context())
	leave()
	n.serve(newRequest(gone, pullC, ""))
	n.router.ServeHTTP(brokenWriter{httptest.NewRecorder()}, newRequest(t.Context(), pullC, ""))
	if got := n.messages(pullC, "a")[0].Attempts; got != 1 {
		t.Errorf("attempts = %d, want 1", got)
	}
}

func TestRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t)
		request := n.start(t.Context(), "POST /request?topic=t", "ping")
		m := n.messages(pullC+"&wait=1s", "ping")[0]
		n.want("POST /channel/fin"+onC+"&reply=1&receipt="+m.Receipt, "<b>pong</b>", 200)
		w := <-request
		expect(t, "request", w, 200, "<b>pong</b>")
		if got := w.Header().Get("Content-Type"); got != "application/octet-stream" {
			t.Errorf("Content-Type = %q, which a browser might render", got)
		}

		request = n.start(t.Context(), "POST /request?topic=t", "again")
		n.want("POST /pub?topic=t&reply="+n.messages(pullC+"&wait=1s", "again")[0].ID, "by id", 200)
		expect(t, "request", <-request, 200, "by id")

		n.want("POST /request?topic=t&timeout=3s", "unheard", 504, "TIMEOUT", "3s")
	})
}

func TestReadSeekAndTrim(t *testing.T) {
	n := withChannel(t)
	n.setPolicies([3]string{"t", "", `{"retention":"1h"}`})
	n.want("POST /mpub?topic=t", "a\nb\nc", 200)
	n.want("GET /topic/messages?topic=t&limit=2", "", 200, `"next":"seq:3"`)
	n.messages("GET /topic/messages?topic=t&from=seq:3", "c")
	n.messages("GET /topic/messages?topic=t&from=newest")

	n.want("POST /channel/seek"+onC+"&to=newest", "", 200, `"position":"seq:4","previous":"seq:1"`)
	n.messages(pullC)
	n.want("POST /channel/seek"+onC+"&to=seq:2", "", 200)
	n.messages(peekC, "b", "c")

	n.want("POST /topic/trim?topic=t&before=newest", "", 200, `"dropped":0`)
	n.messages(peekC, "b", "c")
	n.want("POST /topic/trim?topic=t&before=newest&force=true", "", 200, `"first_seq":4`, `"dropped":2`)
	n.messages("GET /topic/messages?topic=t")
}

func TestRedrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t, "a", "b")
		n.setPolicies([3]string{"t", "c", `{"max_attempts":1}`})
		got := n.messages(pullC+"&max=2", "a", "b")
		n.want("POST /channel/req"+onC+"&receipt="+got[0].Receipt+"&receipt="+got[1].Receipt, "", 200, `{"requeued":2}`)
		time.Sleep(10 * time.Second) // of fake time, in which the broker moves them
		dead := n.messages("GET /channel/peek?topic=t.c.dead&channel=held", "a", "b")
		n.want("GET /stats?format=json", "", 200, `"dead":true`, `"dead_topic":"t.c.dead"`, `"dead_count":2`)

		n.want("POST /channel/redrive"+onC+"&discard=true&id="+dead[0].ID, "", 200, `{"discarded":1,"redriven":0}`)
		n.want("POST /channel/redrive"+onC, "", 200, `{"discarded":0,"redriven":1}`)
		n.messages(pullC, "b")
	})
}

func TestRedriveSaysHowManyFitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t)
		once := [3]string{"t", "c", `{"max_attempts":1}`}
		n.setPolicies(once)
		for _, body := range []string{"a", "b", "c"} {
			n.want("POST /pub?topic=t&h.pad="+strings.Repeat("x", 1000), body, 200)
		}
		for _, body := range []string{"a", "b", "c"} {
			n.messages(pullC, body)
			time.Sleep(2 * time.Minute) // it times out, and dies
		}

		n.setPolicies(once, [3]string{"t", "", `{"max_bytes":2700}`})
		n.want("POST /channel/redrive"+onC, "", 507, "TOPIC_FULL", "2 redriven, and the rest stay in t.c.dead")
		n.messages(peekC, "a", "b")
		n.messages("GET /channel/peek?topic=t.c.dead&channel=held", "c")
	})
}

// An idlePeer is a connection that takes messages and never settles them.
type idlePeer struct{ evicted chan struct{} }

func (idlePeer) Wake()                   {}
func (p idlePeer) Evict()                { p.evicted <- struct{}{} }
func (idlePeer) Info() broker.ClientInfo { return broker.ClientInfo{RemoteAddress: "127.0.0.1:9"} }

func TestKick(t *testing.T) {
	n := withChannel(t, "a")
	peer := idlePeer{make(chan struct{}, 8)}
	consumer, err := n.Broker.Subscribe("t", "c", broker.ConsumerOptions{Peer: peer, RemoteAddress: peer.Info().RemoteAddress})
	if err != nil {
		t.Fatal(err)
	}
	defer consumer.Close()
	consumer.SetReady(1)
	if _, err := consumer.Deliver(func(*broker.Message) error { return nil }); err != nil {
		t.Fatal(err)
	}
	n.want("GET /stats?format=json", "", 200, `"remote_address":"127.0.0.1:9"`)
	n.want("POST /channel/kick"+onC+"&client=127.0.0.1:9", "", 200, `{"requeued":1}`)
	if len(peer.evicted) == 0 {
		t.Error("the connection was left open")
	}
	n.messages(pullC, "a")
}

func TestReject(t *testing.T) {
	n := withChannel(t, "by receipt", "by id", "undelivered")
	pulled := n.messages("POST /channel/pull"+onC+"&max=2", "by receipt", "by id")
	const reject, reason = "POST /channel/req" + onC + "&dead=true", "no such <sku>\r\n\"é\""
	first := "&receipt=" + pulled[0].Receipt
	for query, code := range map[string]string{
		"": "MISSING_ARG_RECEIPT", "&id=7": "INVALID_ARG_ID", first + "&id=0123456789abcdef": "OUT_OF_RANGE",
		first + "&delay=1s": "INVALID_ARG_DELAY", first + "&reason=%ff": "INVALID_ARG_REASON",
		first + "&reason=" + strings.Repeat("x", 1025): "INVALID_ARG_REASON",
	} {
		n.want(reject+query, "", 400, code)
	}
	n.want("POST /channel/req"+onC+first+"&reason=x", "", 400, "dead=true")
	n.want("POST /channel/req"+onC+first+"&dead=yes", "", 400, "INVALID_ARG_DEAD")
	if reply := n.want("GET /stats?format=json&topic=t", "", 200); strings.Contains(reply, "dead_topic") {
		t.Errorf("a channel that has had no dead letter names a dead topic: %s", reply)
	}

	n.want(reject+first+"&reason="+url.QueryEscape(reason), "", 200, `{"dead":1}`)
	n.want(reject+first+"&id="+pulled[1].ID, "", 200, `{"dead":1}`)
	letters := n.messages("GET /channel/peek?topic=t.c.dead&channel=held", "by receipt", "by id")
	if h := url.Values(letters[0].Headers); h.Get("millrace-reason") != reason || h.Get("millrace-cause") != "rejected" || h.Get("millrace-attempts") != "1" {
		t.Errorf("the letter has the headers %v", h)
	}
	if h := url.Values(letters[1].Headers); h.Has("millrace-reason") || h.Get("millrace-origin-id") != pulled[1].ID {
		t.Errorf("the letter with no reason has the headers %v", h)
	}
	n.messages("GET /channel/peek"+onC, "undelivered")
	n.want("GET /stats?format=json&topic=t", "", 200, `"in_flight_count":0`, `"dead_count":2`, `"dead_topic":"t.c.dead"`)
}
