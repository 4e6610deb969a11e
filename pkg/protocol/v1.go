package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// PeerInfo is how nsqlookupd describes itself in its reply to V1's IDENTIFY.
type PeerInfo struct {
	BroadcastAddress string `json:"broadcast_address"`
	Hostname         string `json:"hostname"`
	TCPPort          int    `json:"tcp_port"`
	HTTPPort         int    `json:"http_port"`
	Version          string `json:"version"`
	MillraceVersion  string `json:"millrace_version,omitempty"`
}

// errSize means that a size prefix was negative or over the reader's limit.
var errSize = errors.New("size out of range")

// AppendSized appends data behind its 4-byte size. This is the form of every
// V1 reply, and of a command's body in both protocols.
func AppendSized[T ~string | ~[]byte](dst []byte, data T) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(data))), data...)
}

// ReadSized reads what [AppendSized] wrote, if it is at most limit bytes long.
// Memory grows with the bytes received, not with the size claimed.
func ReadSized(r io.Reader, limit int) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix[:])))
	if size < 0 || size > limit {
		return nil, fmt.Errorf("%w: %d (%q) is not in 0..%d", errSize, size, prefix[:], limit)
	}
	data, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
		return nil, err
	}
	if len(data) < size {
		return nil, io.ErrUnexpectedEOF
	}
	return data, nil
}
