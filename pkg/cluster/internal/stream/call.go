package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

// A call is a frame with the request, and a frame back with a status byte and
// the reply or the text of an error. A stream carries one call at a time, and
// is kept for the next call to the same service of the same member.

const (
	// MaxRequestBytes is the most that a request may hold.
	MaxRequestBytes = 8<<20 + 64<<10
	// maxReplyBytes is room for the largest record or table.
	maxReplyBytes = 128 << 20
	// callTimeout bounds a call, at both ends.
	callTimeout = time.Minute
	// maxCallsServed bounds the requests that are read or answered at one time.
	maxCallsServed = 256
	// maxIdle bounds the streams that wait for a call. The one unused for
	// longest is closed to make room.
	maxIdle = 64

	statusOK     = '+'
	statusFailed = '-'
)

// A CallHandler answers calls to one service. Its context ends when the
// endpoint is closed, or after a minute. The text of its error goes to the caller.
type CallHandler func(ctx context.Context, request []byte) (reply []byte, err error)

// HandleCalls sets the handler of a service that takes calls.
func (e *Endpoint) HandleCalls(service string, h CallHandler) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.callHandlers[service] = h
	e.handlers[service] = func(c *Conn, _ string) {
		for e.serveCall(c, h) == nil { // the caller reports a broken call
			_ = c.SetDeadline(time.Time{})
		}
	}
}

func (e *Endpoint) serveCall(c *Conn, h CallHandler) error {
	size, err := readSize(c, MaxRequestBytes)
	if err != nil {
		return err
	}
	e.serving <- struct{}{}
	defer func() { <-e.serving }()
	_ = c.SetDeadline(time.Now().Add(callTimeout))
	request, err := readBody(c, size)
	if err != nil {
		return err
	}
	return writeFrame(c, e.runHandler(h, request))
}

// runHandler returns the body of the frame that answers a request.
func (e *Endpoint) runHandler(h CallHandler, request []byte) []byte {
	ctx, cancel := context.WithTimeout(e.ctx, callTimeout)
	defer cancel()
	reply, err := h(ctx, request)
	if err != nil {
		return append([]byte{statusFailed}, err.Error()...)
	}
	return append([]byte{statusOK}, reply...)
}

func parseReply(body []byte) ([]byte, error) {
	switch {
	case len(body) == 0:
		return nil, ErrNotGossip
	case body[0] != statusOK:
		return nil, errors.New(string(body[1:]))
	}
	return body[1:], nil
}

// Call sends a request and waits up to a minute for the reply. It tries once.
// After an error the handler may or may not have run.
func (e *Endpoint) Call(ctx context.Context, to Target, service string, request []byte) ([]byte, error) {
	if len(request) > MaxRequestBytes {
		return nil, fmt.Errorf("the request is larger than %d bytes", MaxRequestBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s, err := e.takeCallStream(ctx, to, service)
	if errors.Is(err, ErrNoStreams) {
		return e.callV1(ctx, to, service, request)
	}
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { s.Close() })
	body, err := s.exchange(request)
	if !stop() && err != nil {
		return nil, ctx.Err()
	}
	if err == nil && ctx.Err() == nil && to.Name != "" { // whoever is at an address may be no member
		e.keepIdle(s)
	} else {
		s.Close()
	}
	if err != nil {
		return nil, err
	}
	return parseReply(body)
}

// A callStream is the caller's end of a stream of calls. It is always being
// read, so one that breaks while idle is not used again.
type callStream struct {
	*Conn
	to      Target
	service string
	replies chan []byte // closed when the stream has failed
	err     error       // why; set before replies is closed
}

func (s *callStream) exchange(request []byte) ([]byte, error) {
	if err := writeFrame(s, request); err != nil {
		return nil, err
	}
	if body, ok := <-s.replies; ok {
		return body, nil
	}
	return nil, s.err
}

func (s *callStream) readReplies() {
	defer close(s.replies)
	defer s.Close()
	for {
		var body []byte
		if body, s.err = readFrame(s, maxReplyBytes); s.err != nil {
			return
		}
		select {
		case s.replies <- body:
		default:
			s.err = errors.New("the member sent a reply to no request")
			return
		}
	}
}

// takeCallStream returns an idle stream, or dials a new one.
func (e *Endpoint) takeCallStream(ctx context.Context, to Target, service string) (*callStream, error) {
	e.mu.Lock()
	e.idle = slices.DeleteFunc(e.idle, func(s *callStream) bool { return !e.open[s.Conn] })
	for i, s := range slices.Backward(e.idle) {
		if s.to == to && s.service == service {
			e.idle = slices.Delete(e.idle, i, i+1)
			e.mu.Unlock()
			return s, nil
		}
	}
	e.mu.Unlock()
	c, err := e.Dial(ctx, to, service)
	if err != nil {
		return nil, err
	}
	s := &callStream{Conn: c, to: to, service: service, replies: make(chan []byte, 1)}
	if !e.spawn(s.readReplies) {
		return nil, net.ErrClosed // Close has closed the stream
	}
	return s, nil
}

func (e *Endpoint) keepIdle(s *callStream) {
	var oldest *callStream
	e.mu.Lock()
	if e.idle = append(e.idle, s); len(e.idle) > maxIdle {
		oldest = e.idle[0]
		e.idle = slices.Delete(e.idle, 0, 1)
	}
	e.mu.Unlock()
	if oldest != nil {
		oldest.Close()
	}
}
