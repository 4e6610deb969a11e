package ledger

import (
	"encoding/binary"
	"errors"
	"slices"
)

type kind byte

const (
	dedupMark kind = iota + 1
	commitMark
	abortMark
	// A releaseMark says that some sequences of the staged log are needed no more.
	releaseMark
	// An expiryMark says which of the dedup ids and ended tokens before it are forgotten.
	expiryMark
)

// A mark is one line of the ledger.
type mark struct {
	kind kind
	key  key
	entry
}

// savedRelease returns a release as the journal has it. Its key names the
// staged log, and its time is the end of the sequences, which may be too many
// for a count.
func savedRelease(stage key, first, end uint64) mark {
	return mark{releaseMark, stage, entry{first: first, time: int64(end)}}
}

func savedExpiry(c Cutoffs) mark {
	return mark{kind: expiryMark, entry: entry{first: uint64(c.IDs), time: c.Ended}}
}

// A frame of the journal is the log's id base, the sequence below which all
// marks are saved once this frame is, and any number of marks.
const (
	frameHeadSize = 8 + 8
	markSize      = 1 + len(key{}) + 8 + 8 + 4
)

var errBadFrame = errors.New("malformed ledger frame")

type frame struct {
	log, saved uint64
	marks      []mark
}

func (f frame) encode() []byte {
	b := make([]byte, 0, frameHeadSize+len(f.marks)*markSize)
	b = binary.BigEndian.AppendUint64(b, f.log)
	b = binary.BigEndian.AppendUint64(b, f.saved)
	for _, m := range f.marks {
		b = append(append(b, byte(m.kind)), m.key[:]...)
		b = binary.BigEndian.AppendUint64(b, m.first)
		b = binary.BigEndian.AppendUint64(b, uint64(m.time))
		b = binary.BigEndian.AppendUint32(b, m.count)
	}
	return b
}

func decodeFrame(b []byte) (frame, error) {
	if len(b) < frameHeadSize || (len(b)-frameHeadSize)%markSize != 0 {
		return frame{}, errBadFrame
	}
	f := frame{log: binary.BigEndian.Uint64(b), saved: binary.BigEndian.Uint64(b[8:])}
	for b := range slices.Chunk(b[frameHeadSize:], markSize) {
		m := mark{kind: kind(b[0]), key: key(b[1:])}
		if m.kind < dedupMark || m.kind > expiryMark {
			return frame{}, errBadFrame
		}
		b = b[1+len(m.key):]
		m.first = binary.BigEndian.Uint64(b)
		m.time = int64(binary.BigEndian.Uint64(b[8:]))
		m.count = binary.BigEndian.Uint32(b[16:])
		f.marks = append(f.marks, m)
	}
	return f, nil
}
