package stream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// A member is an endpoint on loopback, with an "echo" stream and an "echo" call.
type member struct {
	*Endpoint
	target   Target
	accepted atomic.Int64
}

func secrets(keys ...byte) (all [][]byte) {
	for _, k := range keys {
		all = append(all, bytes.Repeat([]byte{k}, 32))
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, name string, keys ...byte) *member {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	m := &member{target: Target{l.Addr().String(), name}, Endpoint: NewEndpoint(Config{
		Name:        name,
		AnswersTo:   func(wanted string) bool { return wanted == name },
		ClusterID:   func() []byte { return nil },
		SameCluster: func(string, []byte) bool { return true },
		Warn:        func(string, string, ...any) {},
	})}
	t.Cleanup(func() { l.Close(); m.Close() })
	if len(keys) > 0 {
		must(t, m.SetKeys(secrets(keys...)))
	}
	m.Handle("echo", func(c *Conn, _ string) { _, _ = io.Copy(c, c) })
	m.HandleCalls("call", func(_ context.Context, request []byte) ([]byte, error) { return request, nil })
	go func() {
		for {
			c, err := l.AcceptTCP()
			if err != nil {
				return
			}
			m.accepted.Add(1)
			_, _ = c.Read(make([]byte, 1))
			go m.Accept(c)
		}
	}()
	return m
}

func echo(c net.Conn) error {
	if _, err := c.Write([]byte("x")); err != nil {
		return err
	}
	_, err := c.Read(make([]byte, 1))
	return err
}

func TestEachSideMustAcceptTheOthersFirstKey(t *testing.T) {
	for _, tc := range []struct {
		dialer, listener []byte
		want             error
	}{
		{nil, nil, nil},
		{[]byte{1}, []byte{1, 2}, nil},
		{[]byte{2, 1}, []byte{1, 2}, nil},
		{[]byte{1}, []byte{2, 1}, ErrOtherKey},
		{[]byte{2, 1}, []byte{1}, ErrOtherKey},
		{nil, []byte{1}, ErrKeyOnOneSide},
		{[]byte{1}, nil, ErrKeyOnOneSide},
	} {
		a, b := start(t, "a", tc.dialer...), start(t, "b", tc.listener...)
		if _, err := a.Dial(t.Context(), b.target, "echo"); !errors.Is(err, tc.want) {
			t.Errorf("keys %v and %v: err = %v, want %v", tc.dialer, tc.listener, err, tc.want)
		}
		if _, err := a.callV1(t.Context(), b.target, "call", nil); !errors.Is(err, tc.want) {
			t.Errorf("version 1, keys %v and %v: err = %v, want %v", tc.dialer, tc.listener, err, tc.want)
		}
	}
}

func TestStreamLastsUntilItsKeyIsRemoved(t *testing.T) {
	a, b := start(t, "a", 1), start(t, "b", 1)
	ctx, cancel := context.WithCancel(t.Context())
	c, err := a.Dial(ctx, b.target, "echo")
	cancel()
	must(t, err)
	must(t, c.SetReadDeadline(time.Now()))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("past the deadline: %v", err)
	}
	must(t, c.SetReadDeadline(time.Time{}))
	must(t, b.SetKeys(secrets(2, 1)))
	must(t, echo(c))
	must(t, b.SetKeys(secrets(2)))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after the key was removed: %v", err)
	}
}

func TestDeadProcessIsAReset(t *testing.T) {
	a, b := start(t, "a", 1), start(t, "b", 1)
	b.Handle("die", func(c *Conn, _ string) {
		_, _ = c.Read(make([]byte, 1))
		c.tcp.Close() // as the kernel does for a process that has died
	})
	c, err := a.Dial(t.Context(), b.target, "die")
	must(t, err)
	if err := echo(c); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("err = %v", err)
	}
}

func TestCallsShareAStreamUntilOneIsAbandoned(t *testing.T) {
	a, b := start(t, "a", 1), start(t, "b", 1)
	ctx, abandon := context.WithCancel(t.Context())
	b.HandleCalls("call", func(served context.Context, request []byte) ([]byte, error) {
		if string(request) == "slow" {
			abandon()
			<-served.Done()
		}
		return request, nil
	})
	call := func(request string, connections int64) {
		t.Helper()
		reply, err := a.Call(t.Context(), b.target, "call", []byte(request))
		if err != nil || string(reply) != request || b.accepted.Load() != connections {
			t.Fatalf("%q: got %q, %v, after %d connections", request, reply, err, b.accepted.Load())
		}
	}
	call("one", 1)
	call("", 1)
	if _, err := a.Call(ctx, b.target, "call", []byte("slow")); !errors.Is(err, context.Canceled) {
		t.Fatalf("err = %v", err)
	}
	call("two", 2)
	a.Disconnect("b")
	call("three", 3)
}
