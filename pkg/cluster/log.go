package cluster

import (
	"log/slog"
	"strings"
	"sync"
	"time"
)

// warnEvery is how often a lasting trouble is logged.
const warnEvery = time.Minute

// A throttledLogger is a logger that does not repeat itself.
type throttledLogger struct {
	*slog.Logger
	mu    sync.Mutex
	since time.Time
	said  map[string]bool
}

// warnThrottled logs a warning, unless it has lately logged one on that subject.
func (w *throttledLogger) warnThrottled(subject, msg string, args ...any) {
	w.mu.Lock()
	if time.Since(w.since) > warnEvery {
		w.since, w.said = time.Now(), map[string]bool{}
	}
	said := w.said[subject]
	w.said[subject] = true
	w.mu.Unlock()
	if !said {
		w.Warn(msg, args...)
	}
}

// Write takes a line of memberlist's log. Its troubles with single packets
// and connections are routine, and what matters is reported by this package,
// except for traffic that no key opens.
func (w *throttledLogger) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), "] ")
	switch {
	case strings.Contains(text, "No installed keys"), strings.Contains(text, "no installed keys"):
		w.warnThrottled("key", "GOSSIP: a sender's gossip key is not this member's", "detail", text)
	case strings.Contains(text, "without encryption"):
		w.Warn("GOSSIP: advertising a public address without a --gossip-key-file")
	default:
		w.Debug("GOSSIP: memberlist", "detail", text)
	}
	return len(line), nil
}
