package relay

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// windowBytes is how much a home sends before it hears that a door has passed it on.
const windowBytes = 512 << 10

// A client describes the connection behind a subscription.
type client struct {
	Address    string            `json:"address"`
	MsgTimeout time.Duration     `json:"msg_timeout"`
	SampleRate int               `json:"sample_rate"`
	Locality   broker.Locality   `json:"locality"`
	Info       broker.ClientInfo `json:"info"`
}

// A Subscription is a door's end of one at a home. Its methods are those of
// [Source]. An answer for a message waits for the home's word, and fails once the
// subscription has ended.
type Subscription struct {
	link *link
	peer broker.Peer
	// evicted is set before the link ends, if the home has sent the consumer away.
	evicted atomic.Bool
	// untold is the bytes passed on since a frameTaken was last flushed. Deliver owns it.
	untold int

	mu     sync.Mutex
	frames [][]byte // of messages that wait for Deliver
	counts broker.ConsumerCounts
}

// Subscribe takes over a stream to a home's leader. The peer is never evicted:
// onEnd is called instead, when the subscription has ended for any reason.
func Subscribe(conn net.Conn, t Target, channel string, o broker.ConsumerOptions, onEnd func(evicted bool)) (*Subscription, error) {
	s := &Subscription{link: dialLink(conn, forSubscription), peer: o.Peer}
	go func() {
		s.link.receive(s.take, func() {})
		onEnd(s.evicted.Load())
	}()
	c := client{o.RemoteAddress, o.MsgTimeout, o.SampleRate, o.Locality, o.Peer.Info()}
	if state := c.Info.TLS; state != nil {
		c.Info.TLS = &tls.ConnectionState{Version: state.Version, CipherSuite: state.CipherSuite, NegotiatedProtocol: state.NegotiatedProtocol}
	}
	described, err := json.Marshal(c)
	if err == nil {
		var answer *decoder
		if answer, err = s.link.call(callSubscribe, func(e encoder) encoder { return e.target(t).text(channel).bytes(described) }); err == nil {
			err = cmp.Or(answer.failure(), answer.err())
		}
	}
	if err == nil {
		return s, nil
	}
	if s.link.close(); errors.Is(err, errUnanswered) {
		err = ErrMoved // whatever it did ends with the link
	}
	return nil, err
}

func (s *Subscription) take(kind byte, d *decoder) error {
	switch kind {
	case frameMessages:
		s.mu.Lock()
		s.frames = append(s.frames, d.rest)
		s.mu.Unlock()
		s.peer.Wake()
		return nil
	case frameClose:
		s.evicted.Store(true)
		return net.ErrClosed
	}
	return unexpected(kind, d)
}

// Ended reports whether the subscription is of no more use.
func (s *Subscription) Ended() bool { return s.link.hasEnded() }

// SetReady sets how many messages may be in flight.
func (s *Subscription) SetReady(n int) {
	s.mu.Lock()
	changed := s.counts.Ready != n
	s.counts.Ready = n
	s.mu.Unlock()
	if changed {
		s.link.send(frameReady, func(e encoder) encoder { return e.int(n) })
	}
}

// Deliver passes on one frame of messages. Those past the ready count go back.
func (s *Subscription) Deliver(visit func(*broker.Message) error) (again bool, err error) {
	s.mu.Lock()
	if len(s.frames) == 0 || s.Ended() {
		s.mu.Unlock()
		return false, nil
	}
	d := decoder{rest: s.frames[0]}
	s.frames[0], s.frames, s.untold = nil, s.frames[1:], s.untold+len(d.rest)
	inFlight, count := d.int(), d.int()
	room := min(s.counts.Ready-(inFlight-count), s.counts.Ready, count)
	s.counts.InFlight = inFlight - count + max(room, 0)
	s.mu.Unlock()

	taken := 0
	for m := new(broker.Message); taken < room; taken++ {
		if d.message(m); d.bad {
			s.link.close()
			break
		} else if err = visit(m); err != nil {
			break
		}
	}
	// As a rule this can wait to go with the next FIN.
	if s.link.put(frameTaken, func(e encoder) encoder { return e.int(taken) }); taken < count || s.untold >= windowBytes/2 {
		s.untold = 0
		s.link.flush()
	}
	return true, err
}

func (e encoder) message(m *broker.Message) encoder {
	return e.number(uint64(m.ID)).number(m.Seq).number(uint64(m.Timestamp)).int(int(m.Attempts)).bytes(m.Tags).bytes(m.Body)
}

func (d *decoder) message(m *broker.Message) {
	*m = broker.Message{
		ID: protocol.ID(d.number()), Seq: d.number(), Timestamp: int64(d.number()), Attempts: uint16(d.upTo(1<<16 - 1)),
		Tags: d.bytes(), Body: d.bytes(),
	}
}

// ask returns the rest of a call's answer, which is all zeros if there was none.
func (s *Subscription) ask(kind byte, payload func(encoder) encoder) (answer *decoder, ok bool) {
	answer, err := s.link.call(kind, payload)
	if err != nil {
		return new(decoder), false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.InFlight = answer.int()
	return answer, true
}

// Finish appends to failed the indexes of the messages that the consumer does not hold.
func (s *Subscription) Finish(ids []protocol.ID, failed []int) []int {
	answer, ok := s.ask(callFinish, func(e encoder) encoder {
		e = e.int(len(ids))
		for _, id := range ids {
			e = e.number(uint64(id))
		}
		return e
	})
	for n := answer.upTo(len(ids)); n > 0; n-- {
		failed = append(failed, answer.upTo(len(ids)-1))
	}
	for i := 0; !ok && i < len(ids); i++ {
		failed = append(failed, i)
	}
	return failed
}

// Refresh brings Counts up to date with messages that have timed out.
func (s *Subscription) Refresh() { s.Finish(nil, nil) }

func (s *Subscription) askAbout(kind byte, id protocol.ID, delay time.Duration) bool {
	answer, _ := s.ask(kind, func(e encoder) encoder { return e.number(uint64(id)).number(uint64(delay)) })
	return answer.bool()
}

// Requeue gives a message back, and reports whether the consumer held it.
func (s *Subscription) Requeue(id protocol.ID, delay time.Duration) bool {
	return s.askAbout(callRequeue, id, delay)
}

// Touch restarts a message's timeout, and reports whether the consumer held it.
func (s *Subscription) Touch(id protocol.ID) bool { return s.askAbout(callTouch, id, 0) }

// InFlight reports whether any consumer of the channel holds a message.
func (s *Subscription) InFlight(id protocol.ID) bool { return s.askAbout(callInFlight, id, 0) }

// Counts returns the ready count, and what was in flight when the home last said.
func (s *Subscription) Counts() broker.ConsumerCounts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Close ends the subscription. What Deliver has yet to pass on goes back.
func (s *Subscription) Close() {
	// The home hangs up. Doing so here could reset the stream before it has read all.
	limit := time.AfterFunc(time.Second, s.link.close)
	defer limit.Stop()
	s.link.send(frameClose, nothing)
	<-s.link.ended
}
