package nsqd

import (
	"net/http"
	"time"

	"github.com/millrace/millrace/pkg/httpapi"
)

// startupWait is how long a request waits for the broker to open. Most starts
// take far less, so clients see no error; past it the answer is 503.
const startupWait = 5 * time.Second

// A gate stands in for the HTTP API while the data directory is being opened.
// /ping says that the process lives, /ready that it is not ready, and other
// requests wait.
type gate struct {
	opened chan struct{}
	api    http.Handler // set before opened is closed
}

func newGate() *gate { return &gate{opened: make(chan struct{})} }

func (g *gate) open(api http.Handler) {
	g.api = api
	close(g.opened)
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case <-g.opened:
		g.api.ServeHTTP(w, r)
	default:
		g.serveClosed(w, r)
	}
}

func (g *gate) serveClosed(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet && r.URL.Path == "/ping" {
		_ = httpapi.Text(w, "OK")
		return
	}
	if r.URL.Path != "/ready" {
		select {
		case <-g.opened:
			g.api.ServeHTTP(w, r)
			return
		case <-time.After(startupWait):
		case <-r.Context().Done():
		}
	}
	httpapi.Errorf(http.StatusServiceUnavailable, "STARTING", "the data directory is still being opened").ServeHTTP(w, r)
}
