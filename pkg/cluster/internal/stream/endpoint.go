// Package stream opens lasting byte streams between the members of a cluster,
// and makes request/reply calls over them. It knows addresses and keys, and
// nothing of membership.
//
// A stream opens in three steps:
//
//  1. Each side sends a greeting in the clear, so that a wrong port, cluster
//     name or missing key gets an error that says so.
//  2. If there are gossip keys, TLS 1.3 starts, and each side proves that it
//     has a key which the other accepts.
//  3. The dialer says who it is, whom it wants and for which service. The
//     other side accepts or gives a reason.
//
// Invariant: a stream stays open only while the key that its far end proved is
// among the endpoint's keys.
package stream

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// OpenTimeout bounds the opening of a stream, at both ends.
	OpenTimeout = 3 * time.Second
	// maxStreams bounds an endpoint's open streams, dialed and accepted.
	maxStreams = 16384
)

// Why a stream did not open.
var (
	ErrHTTPPort       = errors.New("it answers in HTTP: give a gossip port (5150 or 5160 by default), not an HTTP port")
	ErrNotGossip      = errors.New("it does not speak Millrace's gossip: give a gossip port (5150 or 5160 by default), not a TCP or HTTP port")
	ErrOtherName      = errors.New("it has another --cluster-name")
	ErrKeyOnOneSide   = errors.New("only one side has a --gossip-key-file")
	ErrOtherKey       = errors.New("its gossip key is not this member's")
	ErrOtherMember    = errors.New("another member is at that address now")
	ErrOtherCluster   = errors.New("it belongs to another cluster than this daemon does")
	ErrUnknownService = errors.New("the member has no such service")
	ErrNoStreams      = errors.New("the member runs a release that has no streams: upgrade it")
	ErrTooMany        = errors.New("too many streams are open between members")
)

// A Config describes the local end of all streams.
type Config struct {
	// Name is the member's name, which handlers at the far end are given.
	Name string
	// AnswersTo reports whether a dialer that asks for a name means this member.
	AnswersTo func(name string) bool
	// ClusterName must be the same at both ends.
	ClusterName string
	// ClusterID returns what the far end's SameCluster is given.
	ClusterID func() []byte
	// SameCluster reports whether a dialer with that id may use a service.
	SameCluster func(service string, id []byte) bool
	// Warn is told of dialers that lack the cluster's name or key.
	Warn func(subject, msg string, args ...any)
}

// A Target says whom to dial.
type Target struct {
	Address string
	Name    string // empty for whoever is at the address
}

// A Handler serves one stream, which is closed when it returns. It must return
// once reads or writes fail.
type Handler func(conn *Conn, from string)

// An Endpoint dials and accepts streams. It is safe for concurrent use.
type Endpoint struct {
	config  Config
	keys    atomic.Pointer[keySet] // nil without a gossip key
	sent    atomic.Int64
	serving chan struct{} // holds a token for each call that is being answered
	ctx     context.Context
	stop    context.CancelFunc
	wg      sync.WaitGroup

	mu           sync.Mutex
	handlers     map[string]Handler
	callHandlers map[string]CallHandler
	open         map[*Conn]bool
	idle         []*callStream // least recently used first
}

// NewEndpoint returns an endpoint that has no keys and no services.
func NewEndpoint(c Config) *Endpoint {
	e := &Endpoint{
		config: c, serving: make(chan struct{}, maxCallsServed),
		handlers: map[string]Handler{}, callHandlers: map[string]CallHandler{}, open: map[*Conn]bool{},
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e
}

// Handle sets the handler of a service.
func (e *Endpoint) Handle(service string, h Handler) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.handlers[service] = h
}

// SetKeys makes the endpoint prove the first key and accept any of them. It
// closes the streams that were opened with other keys.
func (e *Endpoint) SetKeys(secrets [][]byte) error {
	keys, err := newKeySet(secrets, e.config.ClusterName)
	if err != nil {
		return err
	}
	e.keys.Store(keys)
	e.closeWhere(func(c *Conn) bool { return !keys.accepts(c.peerKey) })
	return nil
}

// Disconnect closes every stream to or from the member with that name.
func (e *Endpoint) Disconnect(name string) {
	e.closeWhere(func(c *Conn) bool { return c.peer == name })
}

// SentBytes returns how much has been written to all streams.
func (e *Endpoint) SentBytes() int64 { return e.sent.Load() }

// Close closes every stream, and waits for the handlers to return.
func (e *Endpoint) Close() {
	e.stop()
	e.closeWhere(func(*Conn) bool { return true })
	e.wg.Wait()
}

func (e *Endpoint) closeWhere(match func(*Conn) bool) {
	var matched []*Conn
	e.mu.Lock()
	for c := range e.open {
		if match(c) {
			matched = append(matched, c)
		}
	}
	e.mu.Unlock()
	for _, c := range matched {
		c.Close()
	}
}

// track counts a stream as open. Its key is checked again, since SetKeys may
// have run during the handshake.
func (e *Endpoint) track(c *Conn) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch keys := e.keys.Load(); {
	case e.ctx.Err() != nil:
		return net.ErrClosed
	case keys != nil && !keys.accepts(c.peerKey):
		return ErrOtherKey
	case len(e.open) >= maxStreams:
		return ErrTooMany
	}
	e.open[c] = true
	return nil
}

// spawn runs f in a goroutine that Close waits for, unless Close has begun.
func (e *Endpoint) spawn(f func()) (started bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	e.wg.Go(f)
	return true
}
