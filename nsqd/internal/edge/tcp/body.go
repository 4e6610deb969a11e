package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/millrace/millrace/pkg/protocol"
)

// sizeLength is the length of the size in front of a body.
const sizeLength = 4

// A bodyKind holds the code and the words that errors about a body use.
type bodyKind struct{ code, whole, body, size string }

var (
	commandBody = bodyKind{protocol.CodeBadBody, "body", "body", "body size"}
	messageBody = bodyKind{protocol.CodeBadMessage, "message", "message body", "message body size"}
)

// A missingPart is what an incomplete command waits for. It becomes the error
// if the input ends there.
type missingPart struct{ code, command, name string }

// body reads the size at the start of tail, and returns the body and the length
// n of both. If n is beyond tail, more must come.
func (c *conn) body(command string, kind *bodyKind, tail []byte, limit int) (body []byte, n int, err error) {
	if len(tail) < sizeLength {
		c.missing = missingPart{kind.code, command, kind.size}
		return nil, sizeLength, nil
	}
	size := readSize(tail)
	switch n = sizeLength + size; {
	case size <= 0:
		return nil, 0, fail(kind.code, "%s invalid %s %d", command, kind.size, size)
	case size > limit:
		return nil, 0, tooBig(command, kind, int64(size), limit)
	case n > len(tail):
		c.missing = missingPart{kind.code, command, kind.body}
		return nil, n, nil
	}
	return tail[sizeLength:n], n, nil
}

func tooBig(command string, kind *bodyKind, size int64, limit int) error {
	return fail(kind.code, "%s %s too big %d > %d", command, kind.whole, size, limit)
}

func readSize(b []byte) int { return int(int32(binary.BigEndian.Uint32(b))) }

// An mpubCheck is how far the messages of an incomplete MPUB have been checked,
// so that a fault is reported when it arrives and no byte is checked twice.
type mpubCheck struct{ offset, messages int }

// mpubBody is [conn.body] for MPUB. It returns the messages without their count.
//
// The count and the messages' own sizes say where the body ends. Many clients
// get the size in front wrong, as NSQ checks only its range.
func (c *conn) mpubBody(tail []byte) (count int, bodies []byte, n int, err error) {
	const header = 2 * sizeLength // the size and the count
	limit := c.server.cfg.MaxBodySize
	_, claimed, err := c.body("MPUB", &commandBody, tail, limit)
	if err != nil || len(tail) < sizeLength {
		return 0, nil, claimed, err
	}
	if len(tail) < header {
		c.missing = missingPart{protocol.CodeBadBody, "MPUB", "message count"}
		return 0, nil, max(claimed, header), nil
	}
	count, bodies = readSize(tail[sizeLength:]), tail[header:]
	if count <= 0 || count > (limit-sizeLength)/(sizeLength+1) {
		return 0, nil, 0, fail(protocol.CodeBadBody, "MPUB invalid message count %d", count)
	}
	if err := c.mpub.advance(bodies, count, &c.server.cfg); err != nil {
		return 0, nil, 0, err
	}
	at := c.mpub
	n = header + at.offset
	switch {
	case at.offset > len(bodies):
		c.missing = missingPart{protocol.CodeBadMessage, "MPUB", messageBody.body}
	case at.messages < count:
		c.missing = missingPart{protocol.CodeBadMessage, "MPUB", fmt.Sprintf("message(%d) body size", at.messages)}
		n += sizeLength
	default:
		c.mpub = mpubCheck{}
		return count, bodies[:at.offset], n, nil
	}
	if n > claimed && at.messages < count {
		n += max(min(n, limit-n), 0) // guess high, so that reads stay large
	}
	return 0, nil, max(n, claimed), nil
}

// advance checks the messages whose sizes have arrived, up to count of them.
func (at *mpubCheck) advance(bodies []byte, count int, cfg *Config) error {
	for at.messages < count && at.offset+sizeLength <= len(bodies) {
		size := readSize(bodies[at.offset:])
		switch total := int64(at.offset) + 2*sizeLength + int64(size); {
		case size <= 0:
			return fail(protocol.CodeBadMessage, "MPUB invalid message(%d) body size %d", at.messages, size)
		case size > cfg.MaxMsgSize:
			return tooBig("MPUB", &messageBody, int64(size), cfg.MaxMsgSize)
		case total > int64(cfg.MaxBodySize):
			return tooBig("MPUB", &commandBody, total, cfg.MaxBodySize)
		}
		at.offset += sizeLength + size
		at.messages++
	}
	return nil
}
