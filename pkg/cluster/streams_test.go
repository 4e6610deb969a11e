package cluster

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
)

func TestStreamFollowsAnIdentity(t *testing.T) {
	t.Parallel()
	a := start(t, keyed(t, gossip(t, NSQD, "a"), 1))
	o := keyed(t, gossip(t, NSQD, "b", a), 1)
	b := start(t, o)
	id := b.ID()
	greet := func(conn net.Conn, from MemberID) { fmt.Fprint(conn, "hello ", from) }
	dial := func(member MemberID, service string) string {
		conn, err := a.Dial(t.Context(), member, service)
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		text, err := io.ReadAll(conn)
		return fmt.Sprintf("%s, %v", text, err)
	}
	b.Handle("greet", greet)
	await(t, fmt.Sprintf("hello %s, <nil>", a.ID()), func() string { return dial(id, "greet") })
	await(t, ErrUnknownService.Error(), func() string { return dial(id, "other") })
	await(t, ErrUnknownMember.Error(), func() string { return dial("nobody", "greet") })

	b.Close()
	o.Saved = b.saved()
	moved := start(t, o)
	moved.Handle("greet", greet)
	await(t, "hello", func() string { return dial(id, "greet") })

	moved.Close()
	o.Saved = nil
	a.awaitState(t, start(t, at(o, moved)), Alive)
	for _, gone := range []*daemon{b, moved} {
		a.removePeer(gone.streamTarget().Name, Lost)
	}
	if _, err := a.Dial(t.Context(), id, "greet"); !errors.Is(err, ErrOtherMember) {
		t.Errorf("after a new node took the address: %v", err)
	}
}

func (d *daemon) streamTarget() stream.Target {
	return stream.Target{Address: d.Addr().String(), Name: d.view.Member()}
}

func TestOtherClusterGetsNoStream(t *testing.T) {
	t.Parallel()
	production, staging := nodes(t, "production")[0], nodes(t, "staging")[0]
	production.Handle("s", func(net.Conn, MemberID) { t.Error("the handler ran") })
	if _, err := staging.streams.Dial(t.Context(), production.streamTarget(), "s"); !errors.Is(err, ErrOtherCluster) {
		t.Errorf("err = %v", err)
	}
}

func TestCapabilitiesSpread(t *testing.T) {
	t.Parallel()
	began := time.Now()
	l := start(t, gossip(t, Lookupd, "l"))
	o := gossip(t, NSQD, "a", l)
	o.Capabilities = []string{"x"}
	a := start(t, o)
	await(t, fmt.Sprint(a.ID(), " [x] true"), func() string {
		p := l.Members()[0]
		return fmt.Sprint(p.ID(), " ", p.Capabilities, " ", p.LastSeen.After(began))
	})
}
