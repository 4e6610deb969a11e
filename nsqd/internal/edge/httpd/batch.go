package httpd

import (
	"bytes"
	"encoding/binary"
	"net/http"

	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

// sizeLength is the length of a count or a size in a binary batch.
const sizeLength = 4

func tooLarge(code, format string, args ...any) error {
	return httpapi.Errorf(http.StatusRequestEntityTooLarge, code, format, args...)
}

// framedSize returns the most bytes that frameLines appends for text.
func framedSize(text []byte) int {
	lines := min(bytes.Count(text, []byte("\n")), len(text)/2) + 1
	return len(text) + lines*(sizeLength-1) + 1
}

// frameLines appends each line of text that is not empty to dst, behind its
// size, and counts them.
func frameLines(dst, text []byte, maxMsgSize int64) (framed []byte, count int, err error) {
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		if len(line) == 0 {
			continue
		}
		count++
		if int64(len(line)) > maxMsgSize {
			return dst, 0, tooLarge("MSG_TOO_BIG", "message %d has %d bytes: want at most %d", count, len(line), maxMsgSize)
		}
		dst = protocol.AppendSized(dst, line)
	}
	return dst, count, nil
}

// checkBinary returns the messages of a binary batch, each behind its size.
// NSQ answers 413 to every fault in one.
func checkBinary(body []byte, maxMsgSize, maxBodySize int64) (framed []byte, count int, err error) {
	if len(body) < sizeLength {
		return nil, 0, tooLarge("BAD_BODY", "the body is too short to hold a message count")
	}
	claimed, most := int64(binary.BigEndian.Uint32(body)), (maxBodySize-sizeLength)/(sizeLength+1)
	if claimed < 1 || claimed > most {
		return nil, 0, tooLarge("BAD_BODY", "the message count is %d: want 1 to %d", claimed, most)
	}
	rest := body[sizeLength:]
	for count = 1; int64(count) <= claimed; count++ {
		if len(rest) < sizeLength {
			return nil, 0, tooLarge("BAD_MESSAGE", "the body ends before message %d of %d", count, claimed)
		}
		size := int64(binary.BigEndian.Uint32(rest))
		rest = rest[sizeLength:]
		if size < 1 || size > maxMsgSize {
			return nil, 0, tooLarge("BAD_MESSAGE", "message %d has size %d: want 1 to %d", count, size, maxMsgSize)
		}
		if size > int64(len(rest)) {
			return nil, 0, tooLarge("BAD_MESSAGE", "the body ends inside message %d of %d", count, claimed)
		}
		rest = rest[size:]
	}
	// NSQ drops whatever follows. That is harmless for a newline or padding, but not for a message.
	if len(bytes.Trim(rest, "\x00\r\n ")) > 0 {
		return nil, 0, tooLarge("BAD_BODY", "the message count is %d, but %d bytes follow the last message", claimed, len(rest))
	}
	return body[sizeLength : len(body)-len(rest)], int(claimed), nil
}
