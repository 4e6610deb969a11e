package store

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// This file turns a topic into the ops that make another store's like it. A
// topic may change while it is exported. The other store is then right once it
// has also applied every op since the export began.

// exportBytes is about how many bytes of messages go in one op.
const exportBytes = 512 << 10

// A Holding is what a store has of a topic, as far as an export needs to know.
type Holding struct {
	Log      uint64
	Seqs     *seqset.Set
	Channels []string
}

// Holding describes the topic.
func (t *Topic) Holding() Holding {
	h := Holding{Log: t.log.IDBase(), Seqs: new(seqset.Set), Channels: t.Channels()}
	for first, end := range t.log.Ranges(0, t.log.End()) {
		h.Seqs.Add(first, end)
	}
	return h
}

// without returns the members of a that are not in b.
func without(a, b *seqset.Set) *seqset.Set {
	rest := a.Clone()
	rest.Subtract(b)
	return rest
}

// ExportFrees returns the ops that leave a store with nothing of the topic that
// this one lacks, and what that store then holds. It had theirs, which may be zero.
func (t *Topic) ExportFrees(theirs Holding) ([]op.Op, Holding) {
	ours := t.Holding()
	if theirs.Log != ours.Log {
		return []op.Op{op.CreateTopic{Log: ours.Log}}, Holding{Log: ours.Log, Seqs: new(seqset.Set)}
	}
	freed := without(theirs.Seqs, ours.Seqs)
	if freed.Len() == 0 {
		return nil, theirs
	}
	theirs.Seqs = without(theirs.Seqs, freed)
	return []op.Op{op.Free{Seqs: freed, KeepCancels: true}}, theirs
}

// ExportMessages gives emit the messages that are not in theirs, and adds them to it.
func (t *Topic) ExportMessages(theirs *seqset.Set, emit func(op.Restore) error) error {
	starts := make(map[uint64]bool)
	for _, s := range t.log.Segments() {
		for first := range t.log.Ranges(s.First, s.End) {
			starts[first] = true
			break
		}
	}
	for first, end := range without(t.Holding().Seqs, theirs).All() {
		for first < end {
			batch, next, err := t.log.Export(first, end, exportBytes)
			if errors.Is(err, diskqueue.ErrMissing) { // it has been freed meanwhile
				first = t.nextHeld(first+1, end)
				continue
			} else if err != nil {
				return t.check(err)
			}
			if err := emit(op.Restore{Log: t.log.IDBase(), Batch: batch, Seal: starts[first]}); err != nil {
				return err
			}
			theirs.Add(first, next)
			first = next
		}
	}
	return nil
}

func (t *Topic) nextHeld(from, end uint64) uint64 {
	for first := range t.log.Ranges(from, end) {
		return first
	}
	return end
}

// ExportState returns the ops for all but the messages, staged or not, which
// must be exported after this call and applied before its ops. No op but a
// publish may be applied during the call.
func (t *Topic) ExportState(theirChannels []string) (ops []op.Op, err error) {
	t.state.mu.Lock()
	void, flags, mark := t.state.void, t.state.flags, t.Mark()
	t.state.mu.Unlock()
	channels := t.Channels()
	for _, batch := range t.log.ExportIDs() {
		ops = append(ops, op.Restore{Log: t.log.IDBase(), Batch: batch})
	}
	for _, run := range void {
		ops = append(ops, op.Void{First: run[0], End: run[1]})
	}
	ops = append(ops, op.Release{Mark: mark}, op.SetFlags{Flags: flags})
	for _, name := range theirChannels {
		if _, ours := slices.BinarySearch(channels, name); !ours {
			ops = append(ops, op.DeleteChannel{Channel: name})
		}
	}
	for _, name := range channels {
		frames, err := t.journalFrames(name)
		if err != nil {
			return nil, t.check(err)
		}
		ops = append(ops, op.Snapshot{Channel: name, Frames: slices.Values(frames)})
	}
	ops = append(ops, op.RestoreMarks{Reset: true})
	for _, frame := range t.ledger.Export() {
		ops = append(ops, op.RestoreMarks{Frame: frame})
	}
	return append(ops, t.ExportCancels()...), nil
}

// ExportStaged gives emit the prepares that await their outcome. They must be
// applied after the ops of ExportState.
func (t *Topic) ExportStaged(emit func(op.Op) error) error {
	return t.ledger.ExportStaged(func(token string, e diskqueue.Entry) error {
		return emit(op.Prepare{Token: token, Entry: e})
	})
}

// journalFrames returns as much of a channel's journal as can be trusted.
func (t *Topic) journalFrames(channel string) (frames [][]byte, err error) {
	condition, err := journal.Read(t.fs, t.JournalPath(channel), journal.Channel, func(frame []byte) error {
		frames = append(frames, bytes.Clone(frame))
		return nil
	})
	if err != nil {
		return nil, err
	}
	if condition != journal.Whole {
		t.logger().Error(fmt.Sprintf("the channel's journal is %s", condition), "channel", channel, "file", t.JournalPath(channel))
		t.store.noteDamage()
	}
	if condition == journal.Unreadable {
		return nil, nil
	}
	return frames, nil
}

func (t *Topic) restore(o op.Restore) error {
	if o.Log != t.log.IDBase() {
		return ErrSuperseded
	}
	if o.Seal {
		if err := t.log.Roll(); err != nil {
			return err
		}
	}
	err := t.log.Restore(o.Batch)
	t.Confirm(t.log.End(), false)
	return err
}
