package queue

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// ErrMalformed means that a frame is not one that a Queue wrote.
var ErrMalformed = errors.New("queue: malformed journal frame")

// A Loader rebuilds a queue from its journal. The zero value is ready to use.
type Loader struct {
	q Queue // with only its open set, priorities and notes filled in
}

// Apply replays the next frame, and keeps no reference to it. After an error
// the Loader is as it was.
func (ld *Loader) Apply(frame []byte) error {
	if len(frame) == 0 {
		return fmt.Errorf("%w: it is empty", ErrMalformed)
	}
	switch kind := frame[0]; kind {
	case kindState:
		return ld.applyState(frame[1:])
	case kindNotes:
		if err := checkNoteRuns(frame[1:], &ld.q.open); err != nil {
			return err
		}
		return readNoteRuns(frame[1:], ld.note)
	default:
		return fmt.Errorf("queue: journal frame of unknown kind %d, perhaps from a newer version", kind)
	}
}

func (ld *Loader) applyState(src []byte) error {
	d := decoder{src: src}
	flags, generation, cursor := d.uvarint(), d.uvarint(), d.uvarint()
	if flags&^(flagReset|flagPaused|flagPriorities) != 0 {
		return fmt.Errorf("queue: journal frame with unknown flags %#x, perhaps from a newer version", flags)
	}
	changed, open := d.set(), d.set()
	var ranked priorities
	if flags&flagPriorities != 0 {
		ranked = priorities{high: d.set(), low: d.set()}
	}
	if d.bad {
		return fmt.Errorf("%w: bad cursor or ranges", ErrMalformed)
	}
	if cursor > seqset.Limit || flags&flagReset == 0 && cursor < ld.q.cursor {
		return fmt.Errorf("%w: the cursor moves from %d to %d", ErrMalformed, ld.q.cursor, cursor)
	}
	if last, ok := open.Max(); ok && last >= cursor {
		return fmt.Errorf("%w: message %d is past the cursor", ErrMalformed, last)
	}
	if err := checkPriorities(&ranked, &open); err != nil {
		return err
	}
	if err := checkNoteRuns(d.src, &open); err != nil {
		return err
	}

	q := &ld.q
	if flags&flagReset != 0 {
		*q = Queue{}
	}
	q.cursor, q.generation, q.paused = cursor, generation, flags&flagPaused != 0
	for first, end := range changed.All() {
		q.open.Remove(first, end)
		q.notes.remove(first, end)
		q.priorities.remove(first, end)
	}
	q.open.Union(&open)
	for first, end := range ranked.high.All() {
		q.priorities.low.Remove(first, end)
		q.priorities.high.Add(first, end)
	}
	for first, end := range ranked.low.All() {
		q.priorities.high.Remove(first, end)
		q.priorities.low.Add(first, end)
	}
	return readNoteRuns(d.src, ld.note)
}

func (ld *Loader) note(r noteRun) error {
	for seq := r.first; seq < r.end; seq++ {
		ld.q.notes.put(seq, note{attempts: r.attempts, due: r.due})
	}
	return nil
}

// Queue returns the state that the frames describe, and empties the Loader.
// What was in flight is ready again, with its attempts. What came due since it
// was saved is deferred until the first Expire. The rules are the zero Rules.
func (ld *Loader) Queue() *Queue {
	q := ld.q
	*ld = Loader{}
	q.unsaved.from = q.cursor
	q.ready.fresh = byLevel{high: *q.priorities.high.Clone(), normal: *q.open.Clone(), low: *q.priorities.low.Clone()}
	for _, lv := range [...]level{high, low} {
		for first, end := range q.ready.fresh[lv].All() {
			q.ready.fresh[normal].Remove(first, end)
		}
	}
	for seq, n := range q.notes.between(0, q.cursor) {
		q.ready.fresh.remove(seq, seq+1)
		if n.due == 0 {
			q.ready.retry[q.priorities.of(seq)].Add(seq, seq+1)
		}
	}
	return &q
}

// checkPriorities checks that p is all about members of open.
func checkPriorities(p *priorities, open *seqset.Set) error {
	for _, set := range [...]*seqset.Set{&p.high, &p.low} {
		for first, end := range set.All() {
			if uint64(open.Count(first, end)) != end-first {
				return fmt.Errorf("%w: a priority for finished messages from %d", ErrMalformed, first)
			}
		}
	}
	return nil
}

// checkNoteRuns checks that src is runs of notes, all about members of open.
func checkNoteRuns(src []byte, open *seqset.Set) error {
	return readNoteRuns(src, func(r noteRun) error {
		if open.Count(r.first, r.end) != int(r.end-r.first) {
			return fmt.Errorf("%w: a note on finished messages from %d", ErrMalformed, r.first)
		}
		return nil
	})
}

func readNoteRuns(src []byte, visit func(noteRun) error) error {
	var r noteRun
	for d := (decoder{src: src}); len(d.src) > 0; {
		gap, count, attempts, later := d.varint(), d.uvarint(), d.uvarint(), d.varint()
		r.first = r.end + uint64(gap)
		r.end, r.attempts, r.due = r.first+count, uint16(attempts), r.due+later
		if d.bad || r.end <= r.first || count > maxNoteRun || attempts > AttemptsLimit || attempts == 0 && r.due == 0 {
			return fmt.Errorf("%w: bad note", ErrMalformed)
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// A decoder reads the fields of a frame, and remembers if any was bad.
type decoder struct {
	src []byte
	bad bool
}

func (d *decoder) uvarint() uint64 {
	v, n := binary.Uvarint(d.src)
	d.skip(n)
	return v
}

func (d *decoder) varint() int64 {
	v, n := binary.Varint(d.src)
	d.skip(n)
	return v
}

func (d *decoder) skip(n int) {
	d.src, d.bad = d.src[max(n, 0):], d.bad || n <= 0
}

func (d *decoder) set() (s seqset.Set) {
	rest, err := s.Decode(d.src)
	d.src, d.bad = rest, d.bad || err != nil
	return s
}
