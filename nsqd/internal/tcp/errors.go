package tcp

import (
	"errors"
	"fmt"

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

// A failure ends a connection with an error frame, whose data it is: a code,
// then a space and a sentence.
type failure string

func (f failure) Error() string { return string(f) }

func fail(code, format string, args ...any) error {
	return failure(code + " " + fmt.Sprintf(format, args...))
}

func tooFewArguments(command string) error {
	return fail(protocol.CodeInvalid, "%s has too few arguments", command)
}

func badName(code, command, kind, name string) error {
	return fail(code, "%s %s name %.80q is not valid: use %s", command, kind, name, protocol.NameRule)
}
