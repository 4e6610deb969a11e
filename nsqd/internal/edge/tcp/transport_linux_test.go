package tcp

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

func TestDirectRoundTripAllocatesNothing(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	check(t, err)
	defer near.Close()
	check(t, near.SetDeadline(time.Now().Add(patience)))
	far, err := l.Accept()
	check(t, err)
	defer far.Close()

	echoed := make(chan error, 1)
	go func() {
		var in inbox
		in.add(copy(in.space(), ">")) // stays, so that the pool plays no part
		d := newTransport(far).(*direct)
		echoed <- d.receive(&in, func() (bool, error) {
			err := d.send(in.bytes()[:1], in.bytes()[1:])
			in.len = 1
			return true, err
		})
	}()
	question, answer := []byte("?"), make([]byte, 2)
	allocs := testing.AllocsPerRun(200, func() {
		_, err := near.Write(question)
		if err == nil {
			_, err = io.ReadFull(near, answer)
		}
		if err != nil || string(answer) != ">?" {
			t.Fatalf("got %q, %v", answer, err)
		}
	})
	near.Close()
	if err := <-echoed; allocs != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("%v allocations for each round trip, and then %v", allocs, err)
	}
}
