package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

// MaxCallBytes is the most that a request to [Member.Call], or its reply, may hold.
const MaxCallBytes = stream.MaxRequestBytes

// This package's own services.
const (
	ownServices  = "cluster."
	serviceHello = ownServices + "hello"
	serviceSync  = ownServices + "sync"
	serviceSave  = ownServices + "save"
	serviceFound = ownServices + "found"
)

// Errors of [Member.Dial] and [Member.Call], for use with [errors.Is].
var (
	// ErrUnknownMember means that no address is known for the member.
	ErrUnknownMember = errors.New("it is not a live peer")
	// ErrOtherMember means that a member with another identity has its address now.
	ErrOtherMember = stream.ErrOtherMember
	// ErrOtherCluster means that the member belongs to another cluster.
	ErrOtherCluster = stream.ErrOtherCluster
	// ErrUnknownService means that the member has no handler for the service.
	ErrUnknownService = stream.ErrUnknownService
	// ErrNoStreams means that the member's release takes only calls.
	ErrNoStreams = stream.ErrNoStreams
)

// A CallHandler answers calls to one service. Its context ends when the member
// is closed, or after a minute. The text of its error goes to the caller.
type CallHandler = stream.CallHandler

// newEndpoint returns the member's end of all streams, with its own services.
func (m *Member) newEndpoint(name string) *stream.Endpoint {
	e := stream.NewEndpoint(stream.Config{
		Name:        name,
		AnswersTo:   func(wanted string) bool { return wanted == name || wanted == view.IdentityOf(name) },
		ClusterName: m.opts.Gossip.ClusterName,
		ClusterID:   m.encodeLineage,
		// The package's own services see the lineage in each request, and
		// decide there whether two clusters merge.
		SameCluster: func(service string, id []byte) bool {
			return strings.HasPrefix(service, ownServices) || !m.isForeign(id)
		},
		Warn: m.log.warnThrottled,
	})
	e.HandleCalls(serviceHello, m.serveHello)
	e.HandleCalls(serviceSync, m.serveSync)
	e.HandleCalls(serviceSave, m.serveSave)
	e.HandleCalls(serviceFound, m.serveFound)
	return e
}

func (m *Member) encodeLineage() []byte {
	m.lock()
	defer m.unlock()
	return encode(m.lineage)
}

// isForeign reports whether an encoded lineage is that of another cluster.
func (m *Member) isForeign(encoded []byte) bool {
	var theirs view.Lineage
	_ = json.Unmarshal(encoded, &theirs) // it may have none
	m.lock()
	defer m.unlock()
	return m.lineage.Foreign(theirs)
}

func mustBeUnreserved(service string) {
	if strings.HasPrefix(service, ownServices) {
		panic("cluster: reserved service name " + service)
	}
}

// Handle sets the handler of the streams to a service. Each runs in a goroutine
// of its own, and the stream is closed when it returns. [Member.Close] closes
// the streams and waits for their handlers.
//
// Anyone who has the cluster's key may dial; without a key, anyone who can
// reach the gossip port. Handle panics if service starts with "cluster.".
func (m *Member) Handle(service string, h func(conn net.Conn, from MemberID)) {
	mustBeUnreserved(service)
	m.streams.Handle(service, func(conn *stream.Conn, from string) { h(conn, MemberID(view.IdentityOf(from))) })
}

// Dial opens a stream to a service of another member, encrypted if the cluster
// has a key. It tries the member's last known address even if gossip has lost
// it. ctx bounds only the opening, which takes at most 6 s.
//
// The stream lasts until either end closes it or stops, or the gossip key that
// it was opened with is removed; the other end then reads [io.EOF]. If the
// other process dies, reads and writes fail with a connection reset.
func (m *Member) Dial(ctx context.Context, member MemberID, service string) (net.Conn, error) {
	address := m.addressOf(string(member))
	if address == "" || m.port == nil {
		return nil, fmt.Errorf("dial %s on %s: %w", service, member, ErrUnknownMember)
	}
	conn, err := m.streams.Dial(ctx, stream.Target{Address: address, Name: string(member)}, service)
	if err != nil {
		return nil, fmt.Errorf("dial %s on %s: %w", service, address, err)
	}
	return conn, nil
}

// addressOf returns where an identity was last known to be, or "". Of two live
// boots it takes the one that started later.
func (m *Member) addressOf(identity string) string {
	m.lock()
	defer m.unlock()
	address := m.book.lastAddress(identity)
	var newest view.Stamp
	for name, p := range m.peers {
		if view.IdentityOf(name) != identity {
			continue
		}
		if since := m.view.Profile(name).Since; since >= newest {
			address, newest = p.address, since
		}
	}
	return address
}

// HandleCalls is [Member.Handle] for a service that answers [Member.Call].
func (m *Member) HandleCalls(service string, h CallHandler) {
	mustBeUnreserved(service)
	m.streams.HandleCalls(service, func(ctx context.Context, request []byte) ([]byte, error) {
		reply, err := h(ctx, request)
		if len(reply) > MaxCallBytes {
			return nil, fmt.Errorf("the reply is larger than %d bytes", MaxCallBytes)
		}
		return reply, err
	})
}

// Call sends a request to a service of the live member with that [Peer.Name],
// and waits up to a minute for the reply. It tries once. After an error the
// handler may or may not have run.
func (m *Member) Call(ctx context.Context, member, service string, request []byte) ([]byte, error) {
	m.lock()
	p := m.peers[member]
	m.unlock()
	if p == nil {
		return nil, fmt.Errorf("call %s on %s: %w", service, member, ErrUnknownMember)
	}
	reply, err := m.streams.Call(ctx, stream.Target{Address: p.address, Name: member}, service, request)
	if err != nil {
		return nil, fmt.Errorf("call %s on %s: %w", service, p.address, err)
	}
	return reply, nil
}
