package tcp

import (
	"sync"

	"github.com/millrace/millrace/nsqd/internal/node"
)

// A connection stops reading while maxWaitingBytes of its publishes wait for
// the disk, each counted as publishOverhead more than its bodies.
const (
	maxWaitingBytes = 8 << 20
	publishOverhead = 256
)

// answers is replies that may be sent only when the publishes among them are durable.
type answers struct {
	frames []byte
	waits  []wait
	bytes  int // of those publishes
}

// A wait holds back the frames from an offset on.
type wait struct {
	offset  int
	pending node.Pending
}

// moveTo appends a to b, and empties it.
func (a *answers) moveTo(b *answers) {
	for _, w := range a.waits {
		b.waits = append(b.waits, wait{len(b.frames) + w.offset, w.pending})
	}
	b.frames, b.bytes = append(b.frames, a.frames...), b.bytes+a.bytes
	a.reset()
}

func (a *answers) reset() {
	clear(a.waits)
	a.frames, a.waits, a.bytes = a.frames[:0], a.waits[:0], 0
}

// await returns the frames that may be sent: all, or those before the first
// publish whose outcome is unknown.
func (a *answers) await() (frames []byte, err error) {
	frames = a.frames
	for _, w := range a.waits {
		if failure := w.pending.Wait(); failure != nil && err == nil {
			frames, err = a.frames[:w.offset], failure
		}
	}
	return frames, err
}

// An outbox sends a connection's answers in order, on a goroutine of its own,
// so that the connection can go on reading while they wait.
type outbox struct {
	conn *conn
	pump pump

	mu      sync.Mutex
	changed sync.Cond
	queued  answers
	busy    bool
	// While it is busy, only the pump changes these.
	sending answers
	failure error // an unknown outcome, behind which nothing is answered
}

func newOutbox(c *conn) *outbox {
	o := &outbox{conn: c}
	o.changed.L = &o.mu
	o.pump.start(o.send)
	return o
}

// idle reports whether all has been sent. A nil outbox has never had anything.
func (o *outbox) idle() bool {
	if o == nil {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.busy && o.failure == nil
}

// add takes over a, and returns once there is room for more.
func (o *outbox) add(a *answers) {
	o.mu.Lock()
	defer o.mu.Unlock()
	a.moveTo(&o.queued)
	if !o.busy {
		o.busy = true
		o.pump.wake()
	}
	for o.queued.bytes+o.sending.bytes >= maxWaitingBytes || len(o.queued.frames) >= maxWaitingBytes/16 {
		o.changed.Wait()
	}
}

// drain returns once all has been sent, with the reason if some never will be.
func (o *outbox) drain() error {
	if o == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.busy {
		o.changed.Wait()
	}
	return o.failure
}

// close is drain, and ends the goroutine.
func (o *outbox) close() error {
	err := o.drain()
	if o != nil {
		o.pump.stop()
	}
	return err
}

func (o *outbox) send() {
	for o.takeQueued() {
		frames, err := o.sending.await()
		if o.failure != nil {
			continue
		}
		if c := o.conn; len(frames) > 0 {
			c.writeMu.Lock()
			_ = c.writeLocked(frames, nil) // the reader goes on to the end of what the client sent
			c.writeMu.Unlock()
		}
		if o.failure = err; err != nil {
			o.conn.server.cfg.OnRefusal(err)
			o.conn.interrupt(err) // neither OK nor an error would be true
		}
	}
}

// takeQueued makes what is queued the pump's, and reports whether there was any.
func (o *outbox) takeQueued() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sending.reset()
	o.queued, o.sending = o.sending, o.queued
	o.busy = len(o.sending.frames)+len(o.sending.waits) > 0
	o.changed.Broadcast()
	return o.busy
}
