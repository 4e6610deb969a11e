package launch

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"sync"
)

const (
	maxLogBytes   = 1 << 20 // of a daemon's output, the newest that are kept
	errorLogBytes = 4 << 10 // of those, the newest that an error quotes
	maxLineBytes  = 4 << 10 // of a line, the first that are searched for an address
)

// A tail keeps at least the last maxLogBytes written to it, in at most twice that.
type tail struct {
	mu  sync.Mutex
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf = append(t.buf, p...)
	if len(t.buf) > 2*maxLogBytes {
		t.buf = append(t.buf[:0], t.buf[len(t.buf)-maxLogBytes:]...)
	}
	return len(p), nil
}

func (t *tail) last(n int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.buf[max(0, len(t.buf)-n):])
}

// A watcher reads a daemon's output until it has announced all wanted listeners.
type watcher struct {
	missing  []Listener
	line     []byte
	addrs    map[Listener]string // constant once complete is closed
	complete chan struct{}
}

func newWatcher(wanted []Listener) *watcher {
	return &watcher{
		missing:  slices.Clone(wanted),
		addrs:    make(map[Listener]string),
		complete: make(chan struct{}),
	}
}

func (w *watcher) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		if len(w.missing) == 0 {
			break
		}
		w.line = append(w.line, part[:min(len(part), maxLineBytes-len(w.line))]...)
		if part[len(part)-1] == '\n' {
			w.scan(string(w.line))
			w.line = w.line[:0]
		}
	}
	return len(p), nil
}

func (w *watcher) scan(line string) {
	var record struct{ Msg string } // under --log-format=json
	if json.Unmarshal([]byte(line), &record) == nil {
		line = record.Msg
	}
	w.missing = slices.DeleteFunc(w.missing, func(l Listener) bool {
		_, addr, found := strings.Cut(line, string(l)+": listening on ")
		if found {
			w.addrs[l] = strings.TrimSpace(addr)
		}
		return found
	})
	if len(w.missing) == 0 {
		close(w.complete)
	}
}
