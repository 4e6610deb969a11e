// Package tcp serves NSQ's V2 protocol on top of the broker.
//
// Invariants:
//   - Commands take effect in order, and each publish gets exactly one answer,
//     in order. A producer is sent nothing else but heartbeats.
//   - Nothing is carried out or answered behind an error that ends the connection.
//   - Every other whole command that arrives before EOF is carried out, even if
//     its answer can no longer be written.
//   - A connection's memory follows the bytes it has sent, never a size that it
//     claims. An idle one has one goroutine, one timer and no buffer.
//
// The unit of work is a read, not a command. Commands are parsed where they
// lie in the [inbox]; a run of publishes to one topic, or of FINs, goes to the
// broker in one call; and all the answers leave in one write. Answers that wait
// for the disk are left to the [outbox]. It and the sending of messages each run
// on a [pump], whose goroutine exists only while there is work.
package tcp

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// stopGrace is how long a stop goes on reading, for FINs already on their way.
	stopGrace = 100 * time.Millisecond
	// maxRefusals bounds the connections over the limit that are being told so.
	// Further ones are closed without a word.
	maxRefusals = 64
	// A failing accept is retried after a delay that doubles between these.
	minAcceptDelay = 5 * time.Millisecond
	maxAcceptDelay = time.Second
)

// A Server speaks V2 to the clients of any number of listeners.
type Server struct {
	cfg      Config
	log      *slog.Logger
	stopping chan struct{}  // closed by Close
	running  sync.WaitGroup // one for each conn
	denials  httpapi.Denials

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*conn]struct{}
	refusals  int // how many of conns are over the limit
}

// New returns a Server that has no listener yet.
func New(cfg Config) *Server {
	return &Server{
		cfg:      cfg,
		log:      cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		stopping: make(chan struct{}),
		conns:    map[*conn]struct{}{},
	}
}

// Serve accepts clients until l is closed, and returns nil if [Server.Close]
// closed it. It outlasts every other failure, such as a lack of descriptors.
func (s *Server) Serve(l net.Listener) error {
	s.mu.Lock()
	s.listeners = append(s.listeners, l)
	s.mu.Unlock()
	defer l.Close()

	var delay time.Duration
	for !s.isStopping() {
		nc, err := l.Accept()
		switch {
		case err == nil:
			delay = 0
			s.startConn(nc)
		case s.isStopping():
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			if delay == 0 {
				s.log.Warn("TCP: cannot accept connections; retrying", "err", err)
			}
			delay = min(max(2*delay, minAcceptDelay), maxAcceptDelay)
			select {
			case <-time.After(delay):
			case <-s.stopping:
			}
		}
	}
	return nil
}

// startConn starts the goroutine that serves nc, or that refuses it.
func (s *Server) startConn(nc net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit := s.cfg.MaxConnections
	refused := limit > 0 && len(s.conns)-s.refusals >= limit
	if s.isStopping() || refused && s.refusals >= maxRefusals {
		nc.Close()
		return
	}
	c := newConn(s, nc)
	s.conns[c] = struct{}{}
	if refused {
		s.refusals++
	}
	s.running.Go(func() {
		if refused {
			c.close(fail(protocol.CodeInvalid, "too many connections: the limit is %d", limit))
		} else {
			c.close(c.serve())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
		if refused {
			s.refusals--
		}
	})
}

// Close closes the listeners and every connection, and waits for them. Call it
// before closing the broker. Publishes that were stored are answered; no other
// frame is sent. A client that does not read delays it by a second or two.
func (s *Server) Close() {
	s.mu.Lock()
	if !s.isStopping() {
		close(s.stopping)
	}
	for _, l := range s.listeners {
		l.Close()
	}
	s.mu.Unlock()

	conns := s.connections()
	for _, c := range conns {
		c.watchdog.hurry()
	}
	grace := time.AfterFunc(stopGrace, func() {
		for _, c := range conns {
			c.interrupt(errStopping)
		}
	})
	defer grace.Stop()
	s.running.Wait()
}

// Denials counts the commands that AUTH has refused.
func (s *Server) Denials() *httpapi.Denials { return &s.denials }

// Producers describes the connected clients that have published, oldest first.
func (s *Server) Producers() []broker.ClientStats {
	var producers []broker.ClientStats
	for _, c := range s.connections() {
		if stats := c.stats(); len(stats.Published) > 0 {
			producers = append(producers, stats)
		}
	}
	slices.SortFunc(producers, func(a, b broker.ClientStats) int {
		return cmp.Or(a.Connected.Compare(b.Connected), cmp.Compare(a.RemoteAddress, b.RemoteAddress))
	})
	return producers
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Server) isStopping() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}
