package protocol

import "encoding/binary"

// A client opens its connection with one of these.
const (
	MagicV1 = "  V1"
	MagicV2 = "  V2"
)

// MaxLineLength is the most bytes in a command line, including its newline.
const MaxLineLength = 16384

// A FrameType says what a V2 frame holds.
type FrameType uint32

// The frame types of V2.
const (
	FrameResponse FrameType = iota
	FrameError
	FrameMessage
)

// messageHeaderSize is the length of the timestamp, attempts and id that
// come before the body in a message frame.
const messageHeaderSize = 8 + 2 + IDLength

// The fixed responses.
const (
	OK        = "OK"
	Heartbeat = "_heartbeat_"
	CloseWait = "CLOSE_WAIT"
)

// NSQ's error codes. An error's text is its code, a space and a sentence.
const (
	CodeBadProtocol    = "E_BAD_PROTOCOL"
	CodeInvalid        = "E_INVALID"
	CodeBadBody        = "E_BAD_BODY"
	CodeBadMessage     = "E_BAD_MESSAGE"
	CodeBadTopic       = "E_BAD_TOPIC"
	CodeBadChannel     = "E_BAD_CHANNEL"
	CodePubFailed      = "E_PUB_FAILED"
	CodeMPubFailed     = "E_MPUB_FAILED"
	CodeDPubFailed     = "E_DPUB_FAILED"
	CodeSubFailed      = "E_SUB_FAILED"
	CodeIdentifyFailed = "E_IDENTIFY_FAILED"
	CodeAuthDisabled   = "E_AUTH_DISABLED"
	CodeAuthFirst      = "E_AUTH_FIRST"
	CodeAuthFailed     = "E_AUTH_FAILED"
	CodeAuthError      = "E_AUTH_ERROR"
	CodeUnauthorized   = "E_UNAUTHORIZED"
	CodeFinFailed      = "E_FIN_FAILED"
	CodeReqFailed      = "E_REQ_FAILED"
	CodeTouchFailed    = "E_TOUCH_FAILED"
)

// GoNSQAgent, anywhere in a user agent, marks a client that is built on go-nsq,
// which gives each answer to its own publish even after an error.
const GoNSQAgent = "go-nsq/"

// The error codes that Millrace adds. They refuse one publish, and close the
// connection unless its IDENTIFY had "keep_open" or a [GoNSQAgent].
const (
	CodeBadOption     = "E_BAD_OPTION"
	CodeNoRoute       = "E_NO_ROUTE"
	CodeNoTransaction = "E_NO_TRANSACTION"
	CodeTopicFull     = "E_TOPIC_FULL"
)

// AppendFrame appends a whole V2 frame to dst.
func AppendFrame[T ~string | ~[]byte](dst []byte, t FrameType, data T) []byte {
	return append(appendFrameHeader(dst, t, len(data)), data...)
}

// AppendMessageHeader appends all of a message frame but its body, which the
// caller must send next. The timestamp is in Unix nanoseconds.
func AppendMessageHeader(dst []byte, timestamp int64, attempts uint16, id ID, bodySize int) []byte {
	dst = appendFrameHeader(dst, FrameMessage, messageHeaderSize+bodySize)
	dst = binary.BigEndian.AppendUint64(dst, uint64(timestamp))
	dst = binary.BigEndian.AppendUint16(dst, attempts)
	return AppendID(dst, id)
}

func appendFrameHeader(dst []byte, t FrameType, dataSize int) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(4+dataSize)<<32|uint64(t))
}
