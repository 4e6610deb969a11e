// Package diskqueue stores a topic's messages in checksummed segment files:
// appended once, and read by sequence from any number of places.
//
// Invariants:
//
//   - What [Log.Append] or [Log.Put] accepted survives the end of the process, and every
//     sequence below [Log.Durable] survives power loss.
//   - What Append refused is never read, unless the error was [ErrFailed].
//   - A log never hands out a sequence twice. Sequences rise, but not always by
//     one: a start after a crash skips all that might have been handed out.
//   - No id is given to two messages, even by copies of one directory, and a
//     message keeps its id.
//   - Bytes that come from a file are checked before they are returned. Damage
//     costs only the records that it touches; it is logged once, counted, and
//     its bytes are kept aside.
//   - Indexes, of sequences and of keys, are hints. Removing them all costs only time.
//
// A [Log] is safe for concurrent use, and the package starts no goroutines.
// The files are described in docs/storage-format.md.
package diskqueue

import "errors"

var (
	// ErrMissing means that the log does not hold a sequence: it was freed,
	// skipped, lost to damage, or is yet to be written.
	ErrMissing = errors.New("diskqueue: no such message")

	// ErrFailed means that the log cannot say what is on disk, because a sync
	// failed or a failed append could not be undone. It refuses to append or
	// sync until [Log.Recover] succeeds. It can still be read.
	ErrFailed = errors.New("diskqueue: log failed")

	// ErrClosed means that the log has been closed or discarded.
	ErrClosed = errors.New("diskqueue: log closed")

	// ErrNewerFormat means that a later release wrote one of the log's files.
	// Nothing in the directory has been changed.
	ErrNewerFormat = errors.New("written by a newer version of Millrace")

	// errCorrupt is how decoders refuse bytes. It never leaves the package.
	errCorrupt = errors.New("corrupt")
)
