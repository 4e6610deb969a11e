// Package relay carries publishes and subscriptions between nodes: from a door,
// which a client has reached, to the leader of the topic's home. It knows neither
// who leads nor what a topic is. A [LinkPool] is given streams, and [Serve] a [Home].
//
// Invariants:
//   - A publish is answered once, when it is durable or refused. So a caller has one
//     batch under way, and its order is kept however the leader changes.
//   - An error is [broker.ErrUnknownOutcome] unless it is sure that nothing was stored.
//   - A subscription has a stream of its own, so a slow consumer holds up no other.
//     Publishes to one home share one.
//   - A message that a door was sent, and never passed on, goes back without
//     spending an attempt, unless the door itself is lost.
package relay

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// The errors of a call that did nothing, and may work in a moment.
var (
	// ErrMoved means that the stream no longer leads to the home's leader.
	ErrMoved = fmt.Errorf("%w any more", broker.ErrNoLeader)
	// ErrOtherList means that door and leader have different policies.
	ErrOtherList = errors.New("nodes do not yet agree on the topic's home")
)

// A Target names a topic, and the list of volumes by which the door found its
// home. List is 0 on a stream to a node rather than to a leader.
type Target struct {
	Topic string
	List  uint64
}

// A Home is the other end of one stream.
type Home interface {
	// Publish returns once the batch is durable, with the error that befell all of it.
	Publish(*Batch) error
	// CreateChannels makes the topic, and those of the channels that it lacks.
	CreateChannels(t Target, channels []string) error
	Subscribe(t Target, channel string, o broker.ConsumerOptions) (Source, error)
	// Moved is closed when the lead that the stream was opened to ends, before
	// that evicts anyone.
	Moved() <-chan struct{}
	// ServeRaw serves a stream of [Raw].
	ServeRaw(net.Conn)
}

// A Source is a subscription at the home. Its methods are those of package delivery's.
type Source interface {
	SetReady(n int)
	Deliver(visit func(*broker.Message) error) (again bool, err error)
	GiveBack(messages []broker.Message)
	Finish(ids []protocol.ID, failed []int) []int
	Requeue(id protocol.ID, delay time.Duration) bool
	Touch(id protocol.ID) bool
	InFlight(id protocol.ID) bool
	Counts() broker.ConsumerCounts
	Close()
}

// A stream's first byte says what it is for.
const (
	forPublishes    = 'p'
	forSubscription = 's'
	forRaw          = 'r'
)

// Serve serves a stream until it ends.
func Serve(conn net.Conn, home Home) {
	defer conn.Close()
	var use [1]byte
	_ = conn.SetReadDeadline(time.Now().Add(linkTimeout)) // if it fails, so does the read
	if _, err := io.ReadFull(conn, use[:]); err != nil {
		return
	}
	switch use[0] {
	case forPublishes:
		servePublishes(newLink(conn), home)
	case forSubscription:
		serveSubscription(newLink(conn), home)
	case forRaw:
		if conn.SetReadDeadline(time.Time{}) == nil {
			home.ServeRaw(conn)
		}
	}
}

// Raw has a new stream given to [Home.ServeRaw]. After an error it is closed.
func Raw(conn net.Conn) error {
	_, err := conn.Write([]byte{forRaw})
	if err != nil {
		conn.Close()
	}
	return err
}
