package relay

import (
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// frameBytes is the size at which a frame takes no more messages.
const frameBytes = 128 << 10

// A feed is a home's end of a subscription, and the [broker.Peer] of its source.
type feed struct {
	link   *link
	home   Home
	source Source
	info   broker.ClientInfo

	woken   chan struct{}
	evicted atomic.Bool

	// The goroutine that delivers owns the frame in the making.
	frame    encoder
	messages []broker.Message

	mu        sync.Mutex
	sent      []sentFrame // which the door has yet to account for
	sentBytes int
}

// A sentFrame has what it takes to give its messages back.
type sentFrame struct {
	messages []broker.Message
	bytes    int
}

func serveSubscription(l *link, home Home) {
	f := &feed{link: l, home: home, woken: make(chan struct{}, 1)}
	var (
		delivering sync.WaitGroup
		closed     bool
	)
	l.serve(func(kind byte, d *decoder) error {
		if closed = kind == frameClose; closed {
			return net.ErrClosed
		} else if f.source != nil {
			return f.handle(kind, d)
		} else if kind != callSubscribe {
			return unexpected(kind, d)
		}
		err := f.subscribe(d)
		if err == nil {
			delivering.Go(f.deliver)
		}
		return err
	})
	if delivering.Wait(); f.source == nil {
		return
	}
	for i := 0; closed && i < len(f.sent); i++ {
		f.source.GiveBack(f.sent[i].messages)
	}
	f.source.Close()
}

func (f *feed) subscribe(d *decoder) error {
	number, t, channel := d.number(), d.target(), d.name()
	var c client
	if err := cmp.Or(json.Unmarshal(d.bytes(), &c), d.err()); err != nil {
		return err
	}
	f.info = c.Info
	source, err := f.home.Subscribe(t, channel, broker.ConsumerOptions{
		Peer: f, RemoteAddress: c.Address, MsgTimeout: c.MsgTimeout, SampleRate: c.SampleRate,
		Locality: min(max(c.Locality, broker.Global), broker.SameZone),
	})
	if err == nil {
		f.source = source
	}
	f.link.answer(number, func(e encoder) encoder { return e.failure(err) })
	f.link.flush()
	return err
}

func (f *feed) Info() broker.ClientInfo { return f.info }

func (f *feed) Wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

// Evict passes on a kick or a deletion. If the lead has ended, the door goes elsewhere instead.
func (f *feed) Evict() {
	f.evicted.Store(!f.moved())
	f.Wake()
}

func (f *feed) moved() bool {
	select {
	case <-f.home.Moved():
		return true
	default:
		return false
	}
}

func (f *feed) handle(kind byte, d *decoder) error {
	switch kind {
	case frameReady:
		f.source.SetReady(d.int())
		return d.err()
	case frameTaken:
		return f.account(d)
	}
	number := d.number()
	var result encoder
	switch kind {
	case callFinish:
		ids := make([]protocol.ID, d.length())
		for i := range ids {
			ids[i] = protocol.ID(d.number())
		}
		failed := f.source.Finish(ids, nil)
		result = result.int(len(failed))
		for _, i := range failed {
			result = result.int(i)
		}
	case callRequeue:
		result = result.bool(f.source.Requeue(protocol.ID(d.number()), max(time.Duration(d.number()), 0)))
	case callTouch:
		result = result.bool(f.source.Touch(protocol.ID(d.number())))
	case callInFlight:
		result = result.bool(f.source.InFlight(protocol.ID(d.number())))
	default:
		return unexpected(kind, d)
	}
	inFlight := f.source.Counts().InFlight
	f.link.answer(number, func(e encoder) encoder { return append(e.int(inFlight), result...) })
	f.link.flush()
	return d.err()
}

// account gives back what the door has not passed on of the oldest frame.
func (f *feed) account(d *decoder) error {
	f.mu.Lock()
	var oldest sentFrame
	if d.require(len(f.sent) > 0); !d.bad {
		oldest, f.sent[0], f.sent = f.sent[0], sentFrame{}, f.sent[1:]
	}
	wasFull := f.sentBytes >= windowBytes
	f.sentBytes -= oldest.bytes
	f.mu.Unlock()
	if taken := d.upTo(len(oldest.messages)); taken < len(oldest.messages) {
		f.source.GiveBack(oldest.messages[taken:])
	}
	if wasFull {
		f.Wake()
	}
	return d.err()
}

var errStopped = errors.New("the subscription has ended")

func (f *feed) deliver() {
	visit := f.add
	for err := error(nil); err == nil; {
		again := false
		if again, err = f.source.Deliver(visit); err == nil && len(f.messages) > 0 {
			err = f.send()
		}
		if err == nil && (!again || f.moved()) {
			err = f.await()
		}
	}
	if f.source.GiveBack(f.messages); f.evicted.Load() {
		f.link.send(frameClose, nothing) // and the door hangs up
	} else {
		f.link.close()
	}
}

// await waits for a Wake.
func (f *feed) await() error {
	if !f.evicted.Load() {
		select {
		case <-f.woken:
		case <-f.link.ended:
		case <-f.home.Moved():
		}
	}
	if f.evicted.Load() || f.moved() || f.link.hasEnded() {
		return errStopped
	}
	return nil
}

func (f *feed) add(m *broker.Message) error {
	if len(f.frame) >= frameBytes {
		if err := f.send(); err != nil {
			return err
		}
	}
	f.frame, f.messages = f.frame.message(m), append(f.messages, broker.Message{ID: m.ID, Seq: m.Seq, Attempts: m.Attempts})
	return nil
}

// send sends the frame in the making, once the window has room.
func (f *feed) send() error {
	for !f.enter() {
		if err := f.await(); err != nil {
			return err
		}
	}
	inFlight := f.source.Counts().InFlight
	f.link.send(frameMessages, func(e encoder) encoder { return append(e.int(inFlight).int(len(f.messages)), f.frame...) })
	if f.frame, f.messages = f.frame[:0], nil; cap(f.frame) > keptBytes {
		f.frame = nil
	}
	return nil
}

// enter counts the frame in the making as sent, if the window has room.
func (f *feed) enter() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sentBytes >= windowBytes {
		return false
	}
	f.sent, f.sentBytes = append(f.sent, sentFrame{f.messages, len(f.frame)}), f.sentBytes+len(f.frame)
	return true
}
