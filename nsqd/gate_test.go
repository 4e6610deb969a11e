package nsqd

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestGate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate()
		expect := func(path string, status int, wait time.Duration) {
			t.Helper()
			w, start := httptest.NewRecorder(), time.Now()
			g.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			if w.Code != status || time.Since(start) != wait {
				t.Errorf("%s: got %d after %v, want %d after %v", path, w.Code, time.Since(start), status, wait)
			}
		}
		expect("/ping", 200, 0)
		expect("/ready", 503, 0)
		expect("/stats", 503, startupWait)

		time.AfterFunc(time.Second, func() { g.open(http.NotFoundHandler()) })
		expect("/stats", 404, time.Second)
		expect("/ping", 404, 0)
	})
}
