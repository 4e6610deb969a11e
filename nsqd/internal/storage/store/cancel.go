package store

import (
	"encoding/binary"
	"errors"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// The kinds of frame in a topic's journal of cancels. The log's identity and a
// set of sequences follow.
const (
	frameCancelled = 'c'
	frameErasing   = 'e' // they are cancelled too
	framePurged    = 'p' // they are no longer being erased
)

const (
	// runsPerFrame keeps a frame far below the journal's limit.
	runsPerFrame = 1 << 16
	// A journal of more than smallCancelBytes is rewritten once half of the
	// messages that it names have been freed.
	smallCancelBytes = 4 << 10
)

// cancels is the messages in a topic's log that have been cancelled, and some that
// have since been freed.
type cancels struct {
	// end follows every member, so a topic that never cancels takes no lock.
	end atomic.Uint64

	// saving is held by whoever changes the sets, and guards the next group.
	saving  sync.Mutex
	file    *journal.File
	named   int  // the members, and those freed since the journal's snapshot
	damaged bool // the journal is, is missing, or has failed

	mu      sync.Mutex
	seqs    seqset.Set
	erasing seqset.Set // until a Purge finds them freed
	erased  bool       // something has been, at some time
}

func (c *cancels) note(kind byte, seqs *seqset.Set) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.erased = c.erased || kind != frameCancelled; kind == framePurged {
		c.erasing.Subtract(seqs)
		return
	} else if kind == frameErasing {
		c.erasing.Union(seqs)
	}
	c.named -= c.seqs.Len()
	c.seqs.Union(seqs)
	c.named += c.seqs.Len()
	if last, ok := c.seqs.Max(); ok {
		c.end.Store(last + 1)
	}
}

// Cancelled reports whether a message that the log holds has been cancelled.
func (t *Topic) Cancelled(seq uint64) bool { return t.CountCancelled(seq, seq+1) > 0 }

// CountCancelled returns how many messages have been cancelled of [first, end),
// all of which the log holds.
func (t *Topic) CountCancelled(first, end uint64) int {
	c := &t.cancels
	if first >= c.end.Load() {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seqs.Count(first, end)
}

// CancelledIn yields the runs of [from, to) that have been cancelled. It holds no
// lock while it yields.
func (t *Topic) CancelledIn(from, to uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(uint64, uint64) bool) {
		for seq := from; seq < min(to, t.cancels.end.Load()); {
			first, end := t.cancels.next(seq, to)
			if first == end || !yield(first, end) {
				return
			}
			seq = end
		}
	}
}

// next returns the first run in [from, to), or else an empty one.
func (c *cancels) next(from, to uint64) (first, end uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for first, end := range c.seqs.Ranges(from, to) {
		return first, end
	}
	return to, to
}

// NotCancelled yields the rest of [from, to).
func (t *Topic) NotCancelled(from, to uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(uint64, uint64) bool) {
		seq := from
		for first, end := range t.CancelledIn(from, to) {
			if seq < first && !yield(seq, first) {
				return
			}
			seq = end
		}
		if seq < to {
			yield(seq, to)
		}
	}
}

// Erasing returns the messages whose erasing has begun and not ended, or nil.
func (t *Topic) Erasing() *seqset.Set {
	c := &t.cancels
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.erasing.Len() == 0 {
		return nil
	}
	return c.erasing.Clone()
}

func (t *Topic) cancel(o op.Cancel) error {
	if o.Log != t.log.IDBase() {
		return ErrSuperseded
	}
	c := &t.cancels
	c.saving.Lock()
	defer c.saving.Unlock()
	switch {
	case o.Erase && (o.Seqs.Len() > 0 || !c.erased):
		return t.recordLocked(frameErasing, o.Seqs)
	case o.Seqs.Len() > 0:
		return t.recordLocked(frameCancelled, o.Seqs)
	}
	return t.syncCancelsLocked() // it may be the repeat of one that a killed process left unsynced
}

func (t *Topic) purge() error {
	if err := errors.Join(t.ledger.Purge(), t.log.DropDamaged()); err != nil {
		return err
	}
	c := &t.cancels
	c.saving.Lock()
	defer c.saving.Unlock()
	if freed := without(&c.erasing, t.heldOf(&c.erasing, seqset.Limit)); freed.Len() > 0 {
		return t.recordLocked(framePurged, freed)
	}
	return nil
}

// heldOf returns those of seqs that the log holds, and those from end on.
func (t *Topic) heldOf(seqs *seqset.Set, end uint64) *seqset.Set {
	held, next := seqs.Clone(), uint64(0)
	for first, stop := range t.log.Ranges(0, end) {
		held.Remove(next, first)
		next = stop
	}
	held.Remove(next, end)
	return held
}

// recordLocked makes a change durable, and only then puts it in force.
func (t *Topic) recordLocked(kind byte, seqs *seqset.Set) (err error) {
	c := &t.cancels
	switch change := t.cancelFrames(nil, kind, seqs); {
	case t.ephemeral:
	case c.damaged || c.file.NeedsReplace():
		err = t.replaceCancelsLocked(change)
	default:
		for i := 0; i < len(change) && err == nil; i++ {
			err = c.file.Append(change[i])
		}
		if err == nil {
			err = c.file.Sync()
		}
	}
	if c.damaged = c.damaged || err != nil; err == nil {
		c.note(kind, seqs)
	}
	return err
}

// replaceCancelsLocked writes the journal anew, with some more frames at its end.
func (t *Topic) replaceCancelsLocked(more [][]byte) error {
	c := &t.cancels
	frames := t.cancelFrames(nil, frameCancelled, &c.seqs)
	if c.erased {
		frames = t.cancelFrames(frames, frameErasing, &c.erasing)
	}
	if err := t.syncIdentity(); err != nil {
		return err
	}
	if err := c.file.Replace(slices.Values(append(frames, more...))); err != nil {
		return err
	}
	c.named, c.damaged = c.seqs.Len(), false
	t.store.catalog.add(t.name, CancelsName)
	return nil
}

// cancelFrames appends at least one frame.
func (t *Topic) cancelFrames(frames [][]byte, kind byte, seqs *seqset.Set) [][]byte {
	for some := range seqs.Pieces(runsPerFrame) {
		frames = append(frames, some.Append(binary.BigEndian.AppendUint64([]byte{kind}, t.log.IDBase())))
	}
	return frames
}

// forgetFreed keeps what lies past the log's end, as the write-ahead log may put that back.
func (t *Topic) forgetFreed() {
	c := &t.cancels
	if c.end.Load() == 0 {
		return
	}
	c.saving.Lock()
	defer c.saving.Unlock()
	held := t.heldOf(&c.seqs, t.log.End())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seqs = *held; held.Len() == 0 {
		c.end.Store(0)
	}
}

// syncCancels makes the journal durable. It rewrites one that is damaged, or mostly
// of freed messages.
func (t *Topic) syncCancels() error {
	t.cancels.saving.Lock()
	defer t.cancels.saving.Unlock()
	return t.syncCancelsLocked()
}

func (t *Topic) syncCancelsLocked() (err error) {
	c := &t.cancels
	if c.damaged || c.seqs.Len()*2 < c.named && c.file.Size() > smallCancelBytes {
		err = t.replaceCancelsLocked(nil)
	} else {
		err = c.file.Sync()
	}
	c.damaged = err != nil
	return err
}

func (t *Topic) loadCancels() error {
	c, path := &t.cancels, filepath.Join(t.dir, CancelsName)
	foreign := false
	file, condition, err := journal.Open(t.fs, path, journal.Topic, func(frame []byte) error {
		const headLen = 1 + 8
		if len(frame) < headLen {
			return errors.New("malformed frame of cancels")
		}
		var seqs seqset.Set
		if _, err := seqs.Decode(frame[headLen:]); err != nil {
			return err
		}
		if foreign = binary.BigEndian.Uint64(frame[1:]) != t.log.IDBase(); !foreign {
			c.note(frame[0], &seqs)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if c.file, c.damaged = file, foreign || condition != journal.Whole; condition != journal.Whole {
		t.store.noteDamage()
		t.logger().Error("the journal of cancels is damaged: "+CostOfLosingCancels, "file", path)
	}
	return nil
}

// ExportCancels returns the ops that give another store the topic's cancels.
// They must be applied after its messages.
func (t *Topic) ExportCancels() (ops []op.Op) {
	c := &t.cancels
	c.saving.Lock()
	defer c.saving.Unlock()
	if c.seqs.Len() > 0 {
		for some := range c.seqs.Pieces(runsPerFrame) {
			ops = append(ops, op.Cancel{Log: t.log.IDBase(), Seqs: some})
		}
	}
	if c.erased {
		for some := range c.erasing.Pieces(runsPerFrame) {
			ops = append(ops, op.Cancel{Log: t.log.IDBase(), Seqs: some, Erase: true})
		}
		ops = append(ops, op.Purge{}) // it may have missed any number of them
	}
	return ops
}
