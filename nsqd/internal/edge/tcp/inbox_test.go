package tcp

import "testing"

func TestInboxFollowsBytesReceived(t *testing.T) {
	var in inbox
	for in.len < 1<<20 {
		in.add(min(len(in.space()), 1000))
		in.consume(0, 1<<30)
		if size := len(in.buf.bytes); size > 2*trust*in.len+minBuffer+bufferSlack {
			t.Fatalf("%d bytes are held for %d received", size, in.len)
		}
	}
}

func TestInboxReadsLargeBodiesInPlace(t *testing.T) {
	const length = 1<<20 + 20
	var in inbox
	for command := range 4 {
		buffers := map[*buffer]bool{}
		for in.len < length {
			in.add(min(len(in.space()), 50_000, length-in.len))
			buffers[in.buf] = true
			in.consume(0, length)
		}
		if command > 0 && (len(buffers) != 1 || len(in.buf.bytes) > length+bufferSlack) {
			t.Errorf("command %d took %d buffers, the last of %d bytes", command, len(buffers), len(in.buf.bytes))
		}
		if in.consume(length, 0); in.buf != nil {
			t.Error("an empty inbox has a buffer")
		}
	}
}
