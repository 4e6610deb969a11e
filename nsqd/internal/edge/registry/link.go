package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	pingEvery = 15 * time.Second
	// exchangeTimeout bounds a dial, and each batch of commands with its replies.
	exchangeTimeout = 5 * time.Second
	// The pause between attempts to connect doubles from the one to the other.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
	// maxBatch bounds the commands in flight, so that their replies fit in
	// the socket's buffers.
	maxBatch = 256
	// maxQueue bounds the changes that wait for one lookupd. Past it, the link
	// reconnects and registers everything anew.
	maxQueue = 100_000
	// maxOwed bounds the UNREGISTERs kept for a lookupd that is away.
	maxOwed = 10_000
)

// A command is a REGISTER or an UNREGISTER.
type command struct {
	unregister     bool
	topic, channel string
}

func (c command) String() string {
	verb := "REGISTER "
	if c.unregister {
		verb = "UNREGISTER "
	}
	return strings.TrimSpace(verb+c.topic+" "+c.channel) + "\n"
}

// A link keeps the node registered with one lookupd over V1.
type link struct {
	r       *Registry
	address string
	wake    chan struct{}

	// The rest is guarded by r.mu.
	stop     context.CancelFunc // nil until it runs
	tried    bool               // the first attempt to connect is over
	http     string             // the lookupd's HTTP address, while connected
	queue    []command          // not yet acknowledged
	limit    int                // of the queue
	overflow bool
	owed     int           // UNREGISTERs in the queue
	paid     int           // UNREGISTERs acknowledged
	progress chan struct{} // closed and replaced when tried, http or paid changes
}

func newLink(r *Registry, address string) *link {
	return &link{r: r, address: address, wake: make(chan struct{}, 1), progress: make(chan struct{})}
}

// enqueue is called with r.mu held. A lookupd that is away, or too far behind,
// is owed only the deletions: it would otherwise bring those names back.
func (l *link) enqueue(c command) {
	connected := l.http != ""
	l.overflow = l.overflow || connected && len(l.queue) >= l.limit
	if connected && !l.overflow || c.unregister && l.owed < maxOwed {
		l.queue = append(l.queue, c)
		if c.unregister {
			l.owed++
		}
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// update changes the link's state, and tells those who wait on it.
func (l *link) update(change func()) {
	l.r.mu.Lock()
	defer l.r.mu.Unlock()
	change()
	close(l.progress)
	l.progress = make(chan struct{})
}

func (l *link) run(ctx context.Context) {
	log := l.r.opts.Logger.With("lookupd", l.address)
	var lastClass string
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		began := time.Now()
		err := l.converse(ctx, func() {
			lastClass = ""
			log.Info("LOOKUPD: connected")
		})
		l.update(func() {
			l.queue = slices.DeleteFunc(l.queue, func(c command) bool { return !c.unregister })
			l.tried, l.http, l.overflow = true, "", false
		})
		if ctx.Err() != nil {
			return
		}
		if class := errorClass(err); class != lastClass {
			lastClass = class
			log.Warn("LOOKUPD: cannot register; will keep trying", "err", err)
		}
		if time.Since(began) > pingEvery {
			pause = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// errorClass is the same for repeats of a failure, whose texts name
// different local ports.
func errorClass(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op
	}
	return err.Error()
}

// converse serves one connection until it fails.
func (l *link) converse(ctx context.Context, connected func()) error {
	conn, err := l.r.opts.dial(ctx, "tcp", l.address)
	if err != nil {
		return err
	}
	w := newWire(conn, l.r.opts.exchangeTimeout)
	defer w.close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := l.identify(w); err != nil {
		return err
	}
	connected()
	ping := time.NewTicker(pingEvery)
	defer ping.Stop()
	for {
		if err := l.flush(w); err != nil {
			return err
		}
		select {
		case <-l.wake:
		case <-w.ended:
			return w.err
		case <-ping.C:
			if _, err := w.exchange([]byte("PING\n"), 1); err != nil {
				return err
			}
		}
	}
}

// identify opens the conversation, and queues all that the node holds.
func (l *link) identify(w *wire) error {
	body, err := json.Marshal(l.r.opts.Node)
	if err != nil {
		return err
	}
	reply, err := w.exchange(protocol.AppendSized([]byte(protocol.MagicV1+"IDENTIFY\n"), body), 1)
	if err != nil {
		return err
	}
	var info protocol.PeerInfo
	if json.Unmarshal(reply, &info) != nil {
		return fmt.Errorf("IDENTIFY was answered with %.100q: is this nsqlookupd's TCP port (4160 by default)?", reply)
	}
	l.update(func() {
		for _, topic := range slices.Sorted(maps.Keys(l.r.held)) {
			if len(l.r.held[topic]) == 0 {
				l.queue = append(l.queue, command{topic: topic})
			}
			for _, channel := range slices.Sorted(maps.Keys(l.r.held[topic])) {
				l.queue = append(l.queue, command{topic: topic, channel: channel})
			}
		}
		l.tried, l.limit = true, len(l.queue)+maxQueue
		l.http = net.JoinHostPort(info.BroadcastAddress, strconv.Itoa(info.HTTPPort))
	})
	return nil
}

// flush sends the queue, in order.
func (l *link) flush(w *wire) error {
	for {
		l.r.mu.Lock()
		batch, overflow := l.queue[:min(len(l.queue), maxBatch)], l.overflow
		l.r.mu.Unlock()
		if overflow {
			return fmt.Errorf("it has fallen %d changes behind", maxQueue)
		}
		if len(batch) == 0 {
			return nil
		}
		var text []byte
		paid := 0
		for _, c := range batch {
			if text = append(text, c.String()...); c.unregister {
				paid++
			}
		}
		if _, err := w.exchange(text, len(batch)); err != nil {
			return err
		}
		l.update(func() {
			l.owed, l.paid = l.owed-paid, l.paid+paid
			if l.queue = l.queue[len(batch):]; len(l.queue) == 0 {
				l.queue = nil
			}
		})
	}
}
