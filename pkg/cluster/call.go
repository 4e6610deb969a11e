package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// MaxCallBytes is the most that a request to [Member.Call], or its reply, may hold.
const MaxCallBytes = 8<<20 + 64<<10

const (
	// callTimeout bounds a call, at both ends.
	callTimeout = time.Minute
	// maxReplyBytes is room for the largest record or table.
	maxReplyBytes = 128 << 20
	// maxHeaderBytes is room for the names of a member and a service.
	maxHeaderBytes = 512
)

// This package's own services.
const (
	serviceHello = "cluster.hello"
	serviceSync  = "cluster.sync"
	serviceSave  = "cluster.save"
)

// A request is the callee's name (empty for whoever is there), a newline, the
// service, a newline and the payload. A reply is one of these bytes, and then
// the payload or the text of the error.
const (
	replyOK     = '+'
	replyFailed = '-'
)

// A Handler answers calls to one service. Its context ends when the member is
// closed, or after a minute. The text of its error goes to the caller.
type Handler func(ctx context.Context, request []byte) (reply []byte, err error)

// Handle sets the handler of a service, whose name is a word that does not
// start with "cluster."; on one that does, it panics. Anyone who has the
// cluster's key may call it; in a cluster without a key, anyone who can reach
// the gossip port.
func (m *Member) Handle(service string, h Handler) {
	if strings.HasPrefix(service, "cluster.") {
		panic("cluster: reserved service name " + service)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[service] = func(ctx context.Context, request []byte) ([]byte, error) {
		reply, err := h(ctx, request)
		if len(reply) > MaxCallBytes {
			return nil, fmt.Errorf("the reply is larger than %d bytes", MaxCallBytes)
		}
		return reply, err
	}
}

// Call sends a request to a service of the live member with that [Peer.Name],
// and waits up to a minute for the reply. It tries once. After an error the
// handler may or may not have run.
func (m *Member) Call(ctx context.Context, member, service string, request []byte) ([]byte, error) {
	m.mu.Lock()
	p := m.peers[member]
	m.mu.Unlock()
	switch {
	case p == nil:
		return nil, fmt.Errorf("call %s: %s is not a live peer", service, member)
	case len(request) > MaxCallBytes:
		return nil, fmt.Errorf("call %s: the request is larger than %d bytes", service, MaxCallBytes)
	}
	reply, err := m.call(ctx, p.address, member, service, request)
	if err != nil {
		return nil, fmt.Errorf("call %s on %s: %w", service, p.address, err)
	}
	return reply, nil
}

func (m *Member) call(ctx context.Context, address, member, service string, request []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	conn, err := m.port.dial(ctx, address, streamTimeout)
	if err != nil {
		return nil, err
	}
	reply, err := m.creds.call(conn, slices.Concat([]byte(member+"\n"+service+"\n"), request), maxReplyBytes)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case len(reply) == 0:
		return nil, errNotGossip
	case reply[0] != replyOK:
		return nil, errors.New(string(reply[1:]))
	}
	return reply[1:], nil
}

func (m *Member) serveCall(ctx context.Context, conn net.Conn) {
	s, err := m.creds.accept(conn)
	var request []byte
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(callTimeout))
		request, err = s.read("request", maxHeaderBytes+MaxCallBytes)
	}
	if errors.Is(err, errOtherKey) || errors.Is(err, errKeyOnOne) || errors.Is(err, errOtherName) {
		m.log.seldom(err.Error(), "GOSSIP: refused a caller", "address", conn.RemoteAddr().String(), "err", err)
		s.refuse()
	}
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status := byte(replyOK)
	reply, err := m.dispatch(ctx, request)
	if err != nil {
		status, reply = replyFailed, []byte(err.Error())
	}
	_ = s.write("reply", append([]byte{status}, reply...)) // the caller reports a broken call
}

func (m *Member) dispatch(ctx context.Context, request []byte) ([]byte, error) {
	member, rest, _ := bytes.Cut(request, []byte("\n"))
	service, payload, _ := bytes.Cut(rest, []byte("\n"))
	m.mu.Lock()
	h := m.handlers[string(service)]
	m.mu.Unlock()
	switch {
	case len(member) > 0 && string(member) != m.view.name:
		return nil, errors.New("another member is at that address now")
	case h == nil:
		return nil, fmt.Errorf("the member has no service %.64q", service)
	}
	return h(ctx, payload)
}
