package tcp

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// Reasons to end a connection without an error frame.
var (
	errStopping     = errors.New("the server is stopping")
	errEvicted      = errors.New("kicked, or its channel was deleted")
	errReadTimeout  = errors.New("no command arrived in time")
	errWriteTimeout = errors.New("the client does not read")
	errLineTooLong  = errors.New("command line is too long")
)

// errUpgrade is no failure: it makes the transport stop reading, so that
// IDENTIFY can put another in its place.
var errUpgrade = errors.New("upgrade requested")

// A failure ends a connection with an error frame. Where NSQ has the same
// error, the frame has NSQ's very bytes, since clients compare them.
type failure struct {
	frame  string // a code, then a space and a sentence
	detail string // what only the log is told
}

// Error shortens the frame, which may repeat a whole line from the client.
func (f failure) Error() string {
	if f.detail == "" {
		return fmt.Sprintf("%.200s", f.frame)
	}
	return fmt.Sprintf("%.200s: %.200s", f.frame, f.detail)
}

func fail(code, format string, args ...any) failure {
	return failure{frame: code + " " + fmt.Sprintf(format, args...)}
}

// because adds the detail for the log.
func (f failure) because(format string, args ...any) failure {
	f.detail = fmt.Sprintf(format, args...)
	return f
}

func wrongState(command string) error {
	return fail(protocol.CodeInvalid, "cannot %s in current state", command)
}

func tooFewArguments(command string) error {
	switch command {
	case "FIN", "REQ", "TOUCH":
		return fail(protocol.CodeInvalid, "%s insufficient number of params", command)
	}
	return fail(protocol.CodeInvalid, "%s insufficient number of parameters", command)
}

func badName(code, command, kind, name string) error {
	if command == "MPUB" {
		command = code + " MPUB" // NSQ says the code twice
	}
	return fail(code, "%s %s name %q is not valid", command, kind, name).because("use %s", protocol.NameRule)
}

// brokerFailure is the failure of a command that the broker refused.
func brokerFailure(code, command string, err error) error {
	if errors.Is(err, broker.ErrClosed) {
		return fail(code, "%s failed exiting", command).because("%v", err)
	}
	return fail(code, "%s failed %v", command, err)
}
