package httpd

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
)

// A slowReader takes nothing of a reply until resume is closed.
type slowReader struct {
	*httptest.ResponseRecorder
	resume       <-chan struct{}
	largestWrite int
}

func (w *slowReader) Write(p []byte) (int, error) {
	<-w.resume
	w.largestWrite = max(w.largestWrite, len(p))
	return w.ResponseRecorder.Write(p)
}

func (n *testNode) startSlow(line, body string, resume <-chan struct{}) *slowReader {
	w := &slowReader{ResponseRecorder: httptest.NewRecorder(), resume: resume}
	go n.router.ServeHTTP(w, newRequest(n.t.Context(), line, body))
	synctest.Wait()
	return w
}

func TestLargeRepliesAreStreamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t)
		n.MaxMsgSize, n.MaxBodySize = 1<<20, 1<<20
		text := strings.Repeat("\x00é\"€<😀", 20_000) // pieces end inside characters
		binary := strings.Repeat("\xff", 100_001)
		n.want("POST /pub?topic=t", text, 200)
		n.want("POST /pub?topic=t", binary, 200)
		n.messages("GET /topic/messages?topic=t", text, binary)

		for _, line := range []string{"GET /topic/messages?topic=t", "GET /channel/peek" + onC, "POST /channel/pull" + onC, "POST /mpub?topic=t&ids=1"} {
			resume := make(chan struct{})
			close(resume)
			w := n.startSlow(line, strings.Repeat("x\n", 20_000), resume)
			if w.Body.Len() < 256<<10 || w.largestWrite > 64<<10 {
				t.Errorf("%s: %d bytes came in writes of up to %d", line, w.Body.Len(), w.largestWrite)
			}
		}
	})
}

func TestRepliesGetShorterWhileMemoryIsShort(t *testing.T) {
	const size, count = 1 << 20, 8
	synctest.Test(t, func(t *testing.T) {
		n := withChannel(t)
		n.MaxMsgSize = size
		body := strings.Repeat("x", size)
		for range count {
			n.want("POST /pub?topic=t", body, 200)
		}
		stall, resume := context.WithCancel(t.Context())
		defer resume()
		for range 4 {
			n.startSlow("GET /channel/peek"+onC, "", stall.Done())
		}

		n.messages("GET /channel/peek"+onC, body)
		n.want("GET /topic/messages?topic=t", "", 200, `"next":"seq:2"`)
		n.messages("POST /channel/pull"+onC+"&max=8", body)
		n.want("POST /pub?topic=other", body, 200)

		resume()
		synctest.Wait()
		rest := decode[page](t, n.want("POST /channel/pull"+onC+"&max=8", "", 200)).Messages
		if len(rest) != count-1 {
			t.Fatalf("then got %d messages, want %d", len(rest), count-1)
		}
		if m := rest[0]; m.Seq != 2 || m.Attempts != 1 {
			t.Errorf("the message that did not fit is seq %d with %d attempts, want 2 with 1", m.Seq, m.Attempts)
		}
	})
}
