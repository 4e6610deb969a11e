package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/framing"
)

const (
	// A door pings every pingEvery, and either end gives up after linkTimeout of silence.
	pingEvery   = 10 * time.Second
	linkTimeout = 30 * time.Second
	// callTimeout is how long a call may take. A leader has lower limits of its own.
	callTimeout = 15 * time.Second
	// A buffer that has grown past keptBytes is not used again.
	keptBytes = 1 << 20
)

// The kinds of frames. A call's payload starts with a number, and so does its answer's.
const (
	framePing   = '.' // answered in kind
	frameAnswer = 'a'

	callPublish  = 'p'
	callChannels = 'c'

	callSubscribe = 's'
	callFinish    = 'f'
	callRequeue   = 'q'
	callTouch     = 't'
	callInFlight  = 'i'
	frameReady    = 'y'
	frameMessages = 'm'
	frameTaken    = 'k' // how many of the oldest frameMessages were passed on
	frameClose    = 'x' // from a door: no more were; from a home: the consumer is evicted
)

// errUnanswered means that a call was sent, and may have been carried out.
var errUnanswered = errors.New("the home's leader has not answered")

// A link is a stream of frames that many goroutines send on. What they send at
// about the same time shares a write.
type link struct {
	stream *framing.Stream
	// ended is closed by close.
	ended chan struct{}

	mu             sync.Mutex
	closed         bool
	queued, unused []byte
	writing        bool
	lastCall       uint64
	calls          map[uint64]chan []byte
}

func newLink(conn net.Conn) *link {
	return &link{stream: framing.NewStream(context.Background(), conn, linkTimeout), ended: make(chan struct{}), calls: make(map[uint64]chan []byte)}
}

// dialLink returns a door's end of a new stream. Its caller must call receive.
func dialLink(conn net.Conn, use byte) *link {
	l := newLink(conn)
	l.queued = []byte{use}
	return l
}

func (l *link) close() {
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		close(l.ended)
	}
	l.mu.Unlock()
	l.stream.Close()
}

func (l *link) hasEnded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

// put queues a frame for the next flush. Payload runs under the link's lock.
func (l *link) put(kind byte, payload func(encoder) encoder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	start := len(l.queued)
	l.queued = payload(append(l.queued, kind, 0, 0, 0, 0))
	binary.BigEndian.PutUint32(l.queued[start+1:], uint32(len(l.queued)-start-5))
}

// flush writes what is queued, unless another goroutine is about to. A failure ends the link.
func (l *link) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing {
		return
	}
	for l.writing = true; len(l.queued) > 0; {
		frames := l.queued
		l.queued, l.unused = l.unused[:0], nil
		l.mu.Unlock()
		if _, err := l.stream.Write(frames); err != nil {
			l.close()
		}
		if l.mu.Lock(); cap(frames) <= keptBytes {
			l.unused = frames
		}
	}
	l.writing = false
}

func (l *link) send(kind byte, payload func(encoder) encoder) {
	l.put(kind, payload)
	l.flush()
}

func nothing(e encoder) encoder { return e }

// call returns the answer, errUnanswered, or [ErrMoved] if it was never sent.
func (l *link) call(kind byte, payload func(encoder) encoder) (*decoder, error) {
	answer := make(chan []byte, 1)
	l.mu.Lock()
	l.lastCall++
	number, closed, crowded := l.lastCall, l.closed, len(l.calls) > 0
	if !closed {
		l.calls[number] = answer
	}
	l.mu.Unlock()
	if closed {
		return nil, ErrMoved
	}
	defer time.AfterFunc(callTimeout, l.close).Stop()
	if l.put(kind, func(e encoder) encoder { return payload(e.number(number)) }); crowded {
		runtime.Gosched() // others may be about to call
	}
	l.flush()
	select {
	case rest := <-answer:
		return &decoder{rest: rest}, nil
	case <-l.ended:
	}
	select {
	case rest := <-answer:
		return &decoder{rest: rest}, nil
	default:
		return nil, errUnanswered
	}
}

// answer answers the call with a number.
func (l *link) answer(number uint64, payload func(encoder) encoder) {
	l.put(frameAnswer, func(e encoder) encoder { return payload(e.number(number)) })
}

// receive runs a door's end until the link ends. It gives push the frames that
// answer no call, and calls tick now and then. Neither may block.
func (l *link) receive(push func(kind byte, d *decoder) error, tick func()) {
	go func() {
		ticker := time.NewTicker(pingEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				tick()
				l.send(framePing, nothing)
			case <-l.ended:
				return
			}
		}
	}()
	l.each(func(kind byte, d *decoder) error {
		if kind == framePing {
			return nil
		} else if kind != frameAnswer {
			return push(kind, d)
		}
		number := d.number()
		l.mu.Lock()
		defer l.mu.Unlock()
		if answer := l.calls[number]; answer != nil {
			delete(l.calls, number)
			answer <- d.rest
		}
		return d.err()
	})
}

// serve runs a home's end until the link ends.
func (l *link) serve(handle func(kind byte, d *decoder) error) {
	l.each(func(kind byte, d *decoder) error {
		if kind == framePing {
			l.send(framePing, nothing)
			return nil
		}
		return handle(kind, d)
	})
}

// each gives visit every frame, to keep, and closes the link at the first error.
func (l *link) each(visit func(kind byte, d *decoder) error) {
	defer l.close()
	for {
		kind, payload, err := l.stream.Next(nil)
		if err != nil || visit(kind, &decoder{rest: payload}) != nil {
			return
		}
	}
}

func unexpected(kind byte, _ *decoder) error {
	return fmt.Errorf("%w: a frame of kind %q", framing.ErrMalformed, kind)
}
