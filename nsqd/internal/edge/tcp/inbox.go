package tcp

const (
	// busyBuffer is how far a buffer grows for a stream of small commands.
	busyBuffer = 256 << 10
	// trust bounds a buffer, as a multiple of all that its client has sent.
	trust = 4
)

// An inbox holds the bytes that were received and not yet carried out. They
// are contiguous, so that commands can be parsed in place. An empty inbox has
// no buffer, but remembers the size that served: a client that sends large
// bodies has each read straight to where it stays.
type inbox struct {
	buf      *buffer
	len      int
	need     int   // the likely length of the first command, which is more than len
	usual    int   // a size that suits this client's recent traffic
	received int64 // over the connection's life
}

func (in *inbox) empty() bool { return in.len == 0 }

// bytes returns the contents, which are valid until the next change.
func (in *inbox) bytes() []byte {
	if in.buf == nil {
		return nil
	}
	return in.buf.bytes[:in.len]
}

// space returns room for one read, which must be followed by add.
func (in *inbox) space() []byte {
	size := int(min(int64(max(in.need, in.usual)), trust*in.received))
	if in.buf == nil || len(in.buf.bytes) < size {
		larger := getBuffer(size)
		if in.buf != nil {
			copy(larger.bytes, in.bytes())
			in.buf.release()
		}
		in.buf = larger
	}
	room := in.buf.bytes
	if in.need >= busyBuffer {
		// What follows a large command will be moved, so take little of it.
		room = room[:min(len(room), in.need+bufferSlack)]
	}
	return room[in.len:]
}

// add takes in the first n bytes of the last space.
func (in *inbox) add(n int) {
	in.len += n
	in.received += int64(n)
	if in.empty() {
		in.reset()
	}
}

// consume drops the first n bytes. The command after them is about need bytes long.
func (in *inbox) consume(n, need int) {
	in.need = need
	if n > 0 {
		in.usual = max(n, min(2*in.len, busyBuffer))
		in.len = copy(in.buf.bytes, in.buf.bytes[n:in.len])
	}
	if in.empty() {
		in.reset()
	}
}

// reset drops the contents and gives the buffer back.
func (in *inbox) reset() {
	if in.buf != nil {
		in.buf.release()
	}
	in.buf, in.len, in.need = nil, 0, 0
}
