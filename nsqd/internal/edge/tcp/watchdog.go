package tcp

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// defaultHeartbeat is the interval of a client that names none. It also
	// bounds the stalls of a client that has no heartbeats.
	defaultHeartbeat = 30 * time.Second
	// hurriedInterval bounds the writes of a connection that is closing.
	hurriedInterval = time.Second
)

// A watchdog sends a connection's heartbeats and enforces its timeouts: one
// interval for a write, two for a command.
//
// Reads and writes only note when they begin; they never touch the timer. It
// fires at least once an interval, so it sees every deadline before it is due.
type watchdog struct {
	conn  *conn
	epoch time.Time

	// When the wait for a command, and the write in progress, began; or 0.
	reading, writing atomic.Int64
	owed             atomic.Bool // a heartbeat waits for its turn to be written

	mu       sync.Mutex
	timer    *time.Timer
	interval time.Duration
	nextBeat time.Duration
	beating  bool
	hurried  bool
	stopped  bool
}

// start begins the wait for the magic, during which no heartbeat is sent.
func (w *watchdog) start(c *conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conn, w.epoch, w.interval = c, time.Now().Add(-1), defaultHeartbeat
	w.nextBeat = w.now() + w.interval
	w.beginRead(w.now())
	w.timer = time.AfterFunc(w.interval, w.fire)
}

// now reads the connection's monotonic clock, which is never 0.
func (w *watchdog) now() time.Duration { return time.Since(w.epoch) }

func (w *watchdog) beginRead(since time.Duration)  { w.reading.Store(int64(since)) }
func (w *watchdog) endRead() (since time.Duration) { return time.Duration(w.reading.Swap(0)) }
func (w *watchdog) beginWrite()                    { w.writing.Store(int64(w.now())) }
func (w *watchdog) endWrite()                      { w.writing.Store(0) }

// restart begins a new period; a heartbeat of 0 means none. Called under the
// write lock, it also cancels a heartbeat that was waiting for that lock.
func (w *watchdog) restart(heartbeat time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owed.Store(false)
	if w.hurried {
		return
	}
	w.interval, w.beating = heartbeat, heartbeat > 0
	if !w.beating {
		w.interval = defaultHeartbeat
	}
	w.nextBeat = w.now() + w.interval
	w.timer.Reset(w.interval)
}

// hurry ends the heartbeats for good, and shortens the timeouts.
func (w *watchdog) hurry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.hurried {
		w.hurried, w.beating, w.interval = true, false, hurriedInterval
		w.nextBeat = w.now() + w.interval
		w.timer.Reset(w.interval)
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
}

func (w *watchdog) fire() {
	if !w.check() || w.owed.Swap(true) {
		return
	}
	w.conn.writeMu.Lock()
	defer w.conn.writeMu.Unlock()
	if w.owed.Swap(false) {
		_ = w.conn.respondLocked(protocol.Heartbeat) // the reader finds out for itself
	}
}

// check enforces the timeouts, sets the timer again, and reports whether a
// heartbeat is due.
func (w *watchdog) check() (beat bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return false
	}
	now := w.now()
	if now >= w.nextBeat {
		beat, w.nextBeat = w.beating, now+w.interval
	}
	next := w.nextBeat
	overdue := func(since *atomic.Int64, limit time.Duration) bool {
		began := time.Duration(since.Load())
		if began != 0 && now < began+limit {
			next = min(next, began+limit)
		}
		return began != 0 && now >= began+limit
	}
	if overdue(&w.writing, w.interval) {
		w.conn.abort(errWriteTimeout)
	}
	if !w.hurried && overdue(&w.reading, 2*w.interval) {
		w.conn.interrupt(errReadTimeout)
	}
	w.timer.Reset(next - now)
	return beat && w.conn.ctx.Err() == nil
}
