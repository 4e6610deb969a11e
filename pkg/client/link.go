package client

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

// A link is one connection that publishes, for any number of goroutines. Unlike
// an [nsq.Producer], it obeys a context and never reconnects: once it has
// failed, it stays failed.
//
// Invariant: waiting is in the order of the commands on the wire.
type link struct {
	conn *nsq.Conn
	// turn is held to write. It starts out held, until the connection is made.
	turn chan struct{}
	// failed is closed once err is set.
	failed chan struct{}

	mu        sync.Mutex
	connected bool
	waiting   []chan error
	err       error
}

// dial returns at once. The config's timeouts bound the goroutine that connects.
func dial(address string, config *nsq.Config) *link {
	l := &link{turn: make(chan struct{}, 1), failed: make(chan struct{})}
	l.conn = nsq.NewConn(address, config, linkEvents{l})
	go func() {
		_, err := l.conn.Connect()
		l.mu.Lock()
		l.connected = true
		abandoned := l.err != nil
		l.mu.Unlock()
		switch {
		case abandoned:
			_ = l.conn.Close() // nobody is left to tell
		case err != nil:
			l.fail(err)
		default:
			l.turn <- struct{}{}
		}
	}()
	return l
}

// send writes a command and returns nsqd's answer. If the command may have
// reached nsqd and no answer came, inDoubt is true.
func (l *link) send(ctx context.Context, cmd *nsq.Command) (inDoubt bool, err error) {
	select {
	case <-l.turn:
	case <-l.failed:
		return false, l.err
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	answer := make(chan error, 1)
	l.mu.Lock()
	if l.err != nil { // the other senders see l.failed, so need no turn
		l.mu.Unlock()
		return false, l.err
	}
	l.waiting = append(l.waiting, answer)
	l.mu.Unlock()
	if err := l.conn.WriteCommand(cmd); err != nil {
		l.fail(err)
	}
	l.turn <- struct{}{}

	select {
	case err := <-answer:
		return false, err
	case <-l.failed:
	case <-ctx.Done():
	}
	select {
	case err := <-answer: // it came just before the end
		return false, err
	default:
		return true, cmp.Or(context.Cause(ctx), l.failure())
	}
}

// answer hands the oldest sender its result. If nsqd hangs up after that
// answer, the link fails now, so that the sender's next command gets a new one.
func (l *link) answer(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) > 0 {
		l.waiting[0] <- err
		l.waiting = l.waiting[1:]
	}
	switch code(err) {
	case "", protocol.CodeBadOption, protocol.CodeNoRoute, protocol.CodeNoTransaction, protocol.CodeTopicFull:
	default:
		for _, behind := range l.waiting { // nsqd carries out nothing after such an answer
			behind <- nsq.ErrNotConnected
		}
		l.waiting = nil
		l.failLocked(nsq.ErrNotConnected)
	}
}

// code returns the code of an error frame, or "" for anything else.
func code(err error) string {
	refused, _ := errors.AsType[nsq.ErrProtocol](err)
	code, _, _ := strings.Cut(refused.Reason, " ")
	return code
}

// fail closes the link. The first cause is the one that senders get.
func (l *link) fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failLocked(cause)
}

func (l *link) failLocked(cause error) {
	if l.err != nil {
		return
	}
	l.err = cause
	close(l.failed)
	if l.connected {
		_ = l.conn.Close() // cause says more
	}
}

// failure returns why the link failed, or nil.
func (l *link) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// linkEvents is a link's [nsq.ConnDelegate].
type linkEvents struct{ *link }

func (e linkEvents) OnResponse(*nsq.Conn, []byte) { e.answer(nil) }
func (e linkEvents) OnError(_ *nsq.Conn, text []byte) {
	e.answer(nsq.ErrProtocol{Reason: string(text)})
}
func (e linkEvents) OnIOError(_ *nsq.Conn, err error) { e.fail(err) }
func (e linkEvents) OnClose(*nsq.Conn)                { e.fail(nsq.ErrNotConnected) }

// The rest concern consumers, or need nothing done.

func (linkEvents) OnHeartbeat(*nsq.Conn)                     {}
func (linkEvents) OnMessage(*nsq.Conn, *nsq.Message)         {}
func (linkEvents) OnMessageFinished(*nsq.Conn, *nsq.Message) {}
func (linkEvents) OnMessageRequeued(*nsq.Conn, *nsq.Message) {}
func (linkEvents) OnBackoff(*nsq.Conn)                       {}
func (linkEvents) OnContinue(*nsq.Conn)                      {}
func (linkEvents) OnResume(*nsq.Conn)                        {}
