package stream

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// writeFrame writes the parts as one frame: a big-endian uint32 size, and that
// many bytes.
func writeFrame(w io.Writer, parts ...[]byte) error {
	frame := slices.Concat(append([][]byte{make([]byte, 4)}, parts...)...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := w.Write(frame)
	return err
}

func readFrame(r io.Reader, limit int) ([]byte, error) {
	size, err := readSize(r, limit)
	if err != nil {
		return nil, err
	}
	return readBody(r, size)
}

func readSize(r io.Reader, limit int) (int64, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if int64(size) > int64(limit) {
		return 0, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	return int64(size), nil
}

// readBody takes memory as the bytes arrive, not as the size claims.
func readBody(r io.Reader, size int64) ([]byte, error) {
	var body bytes.Buffer
	_, err := io.CopyN(&body, r, size)
	return body.Bytes(), err
}
