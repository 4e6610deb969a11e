package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

const (
	// A home stops reading a link while its calls under way have maxServedBytes,
	// each counted as callOverhead more than its frame.
	maxServedBytes = 16 << 20
	callOverhead   = 4 << 10
	// A door closes a link that it has not used for idleAfter.
	idleAfter = time.Minute
)

// A LinkPool sends publishes to one kind of destination: leaders of volumes, or nodes.
// It is safe for concurrent use.
type LinkPool struct {
	// Dial opens a stream to a destination, or soon fails.
	Dial func(to string) (net.Conn, error)

	mu    sync.Mutex
	links map[string]*sharedLink
}

// A sharedLink is the link to one destination. The pool's mu guards it.
type sharedLink struct {
	dialed chan struct{} // closed once link or err is set
	link   *link
	err    error
	users  int
	used   time.Time
}

// Publish returns once the batch is durable, with the error that befell all of it.
func (p *LinkPool) Publish(to string, b *Batch) error {
	err := p.call(to, callPublish, func(e encoder) encoder { return e.batch(b) }, func(answer *decoder) { answer.results(b.Publishes) })
	if errors.Is(err, errUnanswered) {
		return fmt.Errorf("%w: %w", broker.ErrUnknownOutcome, err)
	}
	return err
}

// CreateChannels is [Home.CreateChannels].
func (p *LinkPool) CreateChannels(to string, t Target, channels []string) error {
	return p.call(to, callChannels, func(e encoder) encoder { return e.target(t).texts(channels) }, func(*decoder) {})
}

func (p *LinkPool) call(to string, kind byte, payload func(encoder) encoder, decode func(*decoder)) error {
	s := p.acquire(to)
	var err error
	defer func() { p.release(to, s, errors.Is(err, ErrMoved) || errors.Is(err, errUnanswered)) }()
	if <-s.dialed; s.err != nil {
		return s.err
	}
	answer, err := s.link.call(kind, payload)
	if err != nil {
		return err
	}
	if err = answer.failure(); err == nil {
		decode(answer)
	}
	if answer.bad {
		err = fmt.Errorf("%w: %w", errUnanswered, answer.err())
	}
	return err
}

// acquire returns the link to a destination. The first to ask for it dials.
func (p *LinkPool) acquire(to string) *sharedLink {
	p.mu.Lock()
	s, known := p.links[to]
	if !known {
		if s = (&sharedLink{dialed: make(chan struct{})}); p.links == nil {
			p.links = make(map[string]*sharedLink)
		}
		p.links[to] = s
	}
	s.users++
	p.mu.Unlock()
	if known {
		return s
	}
	defer close(s.dialed)
	conn, err := p.Dial(to)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.err = err; err != nil {
		p.retireLocked(to, s)
		return s
	}
	s.link = dialLink(conn, forPublishes)
	retireIf := func(due func() bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if due() {
			p.retireLocked(to, s)
		}
	}
	go func() {
		s.link.receive(unexpected, func() { retireIf(func() bool { return time.Since(s.used) > idleAfter && s.users == 0 }) })
		retireIf(func() bool { return true })
	}()
	return s
}

func (p *LinkPool) release(to string, s *sharedLink, retire bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.users, s.used = s.users-1, time.Now(); retire || p.links[to] != s {
		p.retireLocked(to, s)
	}
}

// retireLocked gives a link no more calls, and closes it once it has none.
func (p *LinkPool) retireLocked(to string, s *sharedLink) {
	if p.links[to] == s {
		delete(p.links, to)
	}
	if s.users == 0 && s.link != nil {
		go s.link.close() // that may wait for a write
	}
}

// servePublishes runs each call on a goroutine of its own. Calls that are under
// way at once have different callers, so there is no order among them.
func servePublishes(l *link, home Home) {
	var (
		running sync.WaitGroup
		count   atomic.Int32
	)
	defer running.Wait()
	room := semaphore.NewWeighted(maxServedBytes)
	l.serve(func(kind byte, d *decoder) error {
		size, number := min(int64(len(d.rest))+callOverhead, maxServedBytes), d.number()
		var work func() ([]broker.Publish, error)
		switch kind {
		case callPublish:
			b := d.batch()
			work = func() ([]broker.Publish, error) { return b.Publishes, home.Publish(b) }
		case callChannels:
			t, channels := d.target(), d.list(d.name)
			work = func() ([]broker.Publish, error) { return nil, home.CreateChannels(t, channels) }
		default:
			return unexpected(kind, d)
		}
		if err := cmp.Or(d.err(), room.Acquire(context.Background(), size)); err != nil {
			return err
		}
		count.Add(1)
		running.Go(func() {
			defer room.Release(size)
			results, err := work()
			if err != nil {
				results = nil
			}
			l.answer(number, func(e encoder) encoder { return e.failure(err).results(results) })
			if count.Add(-1) > 0 {
				runtime.Gosched() // one commit answers many
			}
			l.flush()
		})
		return nil
	})
}
