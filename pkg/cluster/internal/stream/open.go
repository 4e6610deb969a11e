package stream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// A greeting is magic, a byte that says whether the sender has a key, and the
// start of the SHA-256 of the cluster's name.
const (
	// FirstByte starts every stream, and none of memberlist's connections.
	FirstByte = 'M'
	// magic is a line, so that an HTTP server answers it at once.
	magic        = "MILLRACE/2\n"
	greetingSize = 36
	// maxHeaderBytes bounds a header and its answer.
	maxHeaderBytes = 4096
)

// A header is the dialer's first frame.
type header struct {
	From    string `json:"from"`
	To      string `json:"to,omitempty"`
	Service string `json:"service"`
	Cluster []byte `json:"cluster,omitempty"`
}

// An answer is the frame that accepts or refuses a header.
type answer struct {
	From    string `json:"from"`
	Refusal string `json:"refusal,omitempty"` // a key of refusals
}

var refusals = map[string]error{
	"other_member":    ErrOtherMember,
	"other_cluster":   ErrOtherCluster,
	"unknown_service": ErrUnknownService,
	"too_many":        ErrTooMany,
}

func (e *Endpoint) greeting(magic string) []byte {
	keyed := byte(0)
	if e.keys.Load() != nil {
		keyed = 1
	}
	name := sha256.Sum256([]byte(e.config.ClusterName))
	return slices.Concat([]byte(magic), []byte{keyed}, name[:])[:greetingSize]
}

// checkGreeting says why the senders of two greetings cannot talk.
func checkGreeting(ours, theirs []byte) error {
	const keyed, name, nameEnd = len(magic), len(magic) + 1, len(magic) + 9
	switch {
	case bytes.HasPrefix(theirs, []byte("HTTP/")):
		return ErrHTTPPort
	case len(theirs) < greetingSize || !bytes.HasPrefix(theirs, []byte("MILLRACE/")):
		return ErrNotGossip
	case !bytes.Equal(ours[name:nameEnd], theirs[name:nameEnd]):
		return ErrOtherName
	case ours[keyed] != theirs[keyed]:
		return ErrKeyOnOneSide
	case !bytes.Equal(ours[:keyed], theirs[:keyed]):
		return ErrNoStreams
	}
	return nil
}

// greet sends the dialer's greeting, and returns the other side's.
func (c *Conn) greet(ours []byte) ([]byte, error) {
	if _, err := c.Write(ours); err != nil {
		return nil, err
	}
	theirs := make([]byte, greetingSize)
	n, err := io.ReadFull(c, theirs)
	if n == 0 {
		return nil, fmt.Errorf("no greeting (is it a gossip port?): %w", err)
	}
	return theirs, checkGreeting(ours, theirs[:n])
}

// connect dials an address, and runs exchange on the connection. If that
// fails, or ctx ends first, the connection is closed.
func (e *Endpoint) connect(ctx context.Context, address string, exchange func(*Conn) error) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	tcp, err := (&net.Dialer{Timeout: OpenTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := e.newConn(tcp.(*net.TCPConn))
	stop := context.AfterFunc(ctx, func() { c.Close() })
	if err = exchange(c); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Dial opens a stream to a service. ctx bounds only the opening.
func (e *Endpoint) Dial(ctx context.Context, to Target, service string) (*Conn, error) {
	h := header{From: e.config.Name, To: to.Name, Service: service, Cluster: e.config.ClusterID()}
	c, err := e.connect(ctx, to.Address, func(c *Conn) error {
		if _, err := c.greet(e.greeting(magic)); err != nil {
			return err
		}
		if err := c.startTLS(e.keys.Load(), tls.Client); err != nil {
			return err
		}
		if err := writeJSON(c, h); err != nil {
			return err
		}
		a, err := readJSON[answer](c)
		switch {
		case err != nil:
			return err
		case refusals[a.Refusal] != nil:
			return refusals[a.Refusal]
		case a.Refusal != "":
			return fmt.Errorf("the member refused the stream: %.64q", a.Refusal)
		}
		c.peer = a.From
		return errors.Join(c.SetDeadline(time.Time{}), e.track(c))
	})
	return c, explainAlert(err)
}

// Accept takes over a connection from which [FirstByte] has been read. It
// returns when the stream has been refused or its handler has been started, so
// the caller can bound the handshakes in progress.
func (e *Endpoint) Accept(tcp *net.TCPConn) {
	c := e.newConn(tcp)
	defer context.AfterFunc(e.ctx, func() { c.Close() })()
	serve, err := e.accept(c)
	if err = explainAlert(err); errors.Is(err, ErrOtherKey) || errors.Is(err, ErrKeyOnOneSide) || errors.Is(err, ErrOtherName) {
		e.config.Warn(err.Error(), "GOSSIP: refused a caller", "address", tcp.RemoteAddr().String(), "err", err)
		// Closing with input unread would reset the connection, and the dialer
		// might then fail on a write before it has read the reason.
		_ = tcp.CloseWrite()
		_, _ = io.CopyN(io.Discard, tcp, maxHeaderBytes)
	}
	if serve == nil || !e.spawn(func() { serve(); c.Close() }) {
		c.Close()
	}
}

// accept is the other side of Dial. It returns what serves the stream, if anything.
func (e *Endpoint) accept(c *Conn) (serve func(), err error) {
	ours, theirs := e.greeting(magic), make([]byte, greetingSize)
	theirs[0] = FirstByte
	if _, err := io.ReadFull(c, theirs[1:]); err != nil {
		return nil, err
	}
	if bytes.HasPrefix(theirs, []byte(v1Magic)) {
		return nil, e.serveV1(c, theirs)
	}
	if _, err := c.Write(ours); err != nil {
		return nil, err
	}
	if err := checkGreeting(ours, theirs); err != nil {
		return nil, err
	}
	if err := c.startTLS(e.keys.Load(), tls.Server); err != nil {
		return nil, err
	}
	h, err := readJSON[header](c)
	if err != nil {
		return nil, err
	}
	c.peer = h.From
	handler, err := e.route(h)
	if err == nil {
		err = e.track(c)
	}
	if err != nil {
		for code, refusal := range refusals {
			if errors.Is(err, refusal) {
				return nil, writeJSON(c, answer{From: e.config.Name, Refusal: code})
			}
		}
		return nil, err
	}
	if err := errors.Join(writeJSON(c, answer{From: e.config.Name}), c.SetDeadline(time.Time{})); err != nil {
		return nil, err
	}
	return func() { handler(c, h.From) }, nil
}

// route returns the handler that a header asks for, if its sender may use it.
func (e *Endpoint) route(h header) (Handler, error) {
	e.mu.Lock()
	handler := e.handlers[h.Service]
	e.mu.Unlock()
	switch {
	case h.To != "" && !e.config.AnswersTo(h.To):
		return nil, ErrOtherMember
	case !e.config.SameCluster(h.Service, h.Cluster):
		return nil, ErrOtherCluster
	case handler == nil:
		return nil, ErrUnknownService
	}
	return handler, nil
}

func writeJSON[T header | answer](w io.Writer, message T) error {
	b, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return writeFrame(w, b)
}

func readJSON[T header | answer](r io.Reader) (message T, err error) {
	b, err := readFrame(r, maxHeaderBytes)
	if err == nil {
		err = json.Unmarshal(b, &message)
	}
	return message, err
}
