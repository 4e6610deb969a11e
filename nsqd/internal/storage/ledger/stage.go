package ledger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// Staged messages and aborts are records of a second log, which emptying and
// trimming the topic do not touch.
const (
	stageSegmentBytes = 16 << 20
	// stageRollBytes is the least that is worth sealing a segment to free.
	stageRollBytes = 64 << 10
	// A segment is rewritten when at most one in stageSparse is still staged.
	stageSparse = 8
)

// A Transaction is what a commit finds: either it is Done and Stored says
// where it went, or the rest is to be appended to the topic's log.
type Transaction struct {
	Done   bool
	Stored Stored

	Meta   meta.Meta
	Count  int
	Bodies []byte
}

// openStage returns the staged log, which it makes if need be. The caller holds staging.
func (l *Ledger) openStage() (*diskqueue.Log, error) {
	if l.closed {
		return nil, fs.ErrClosed
	}
	if stage := l.stage.Load(); stage != nil {
		return stage, nil
	}
	dir := filepath.Join(l.cfg.Dir, StagedName)
	if err := l.cfg.FS.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	stage, err := l.cfg.Cache.Open(l.cfg.FS, dir, diskqueue.Options{SegmentBytes: stageSegmentBytes, OnDamage: l.cfg.OnDamage})
	l.stage.Store(stage)
	return stage, err
}

// stageKey tells the staged log from an earlier one that was lost.
func (l *Ledger) stageKey() (k key) {
	if stage := l.stage.Load(); stage != nil {
		binary.BigEndian.PutUint64(k[:], stage.IDBase())
	}
	return k
}

// holdLocked stages the record e under a token, whose earlier use has expired or been forgotten.
func (l *Ledger) holdLocked(k key, e entry) {
	l.unstageLocked(k)
	l.ended.remove(k)
	l.staged.put(k, e)
}

// unstageLocked gives up what is staged under a token, if anything, and returns it.
func (l *Ledger) unstageLocked(k key) entry {
	e, _ := l.staged.remove(k)
	l.unneeded.Add(e.first, e.end())
	return e
}

// abortLocked takes note of the abort in the record e.
func (l *Ledger) abortLocked(k key, e entry) {
	l.recordLocked(mark{abortMark, k, entry{time: e.time}})
	l.unneeded.Add(e.first, e.end())
}

// A tokenState is a token's entry, and at most one of three states.
type tokenState struct {
	entry
	staged, committed, aborted bool
}

// lookUp ends a prepare that it finds expired, so that a longer window cannot
// take back the answer.
func (l *Ledger) lookUp(k key, now int64) (tokenState, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return tokenState{}, fs.ErrClosed // not "unknown": the tables are empty
	}
	if e, ok := l.ended.get(k, now, l.windows.Prepare); ok {
		return tokenState{entry: e, committed: e.count > 0, aborted: e.count == 0}, nil
	}
	e, ok := l.staged.find(k)
	if ok && e.expired(now, l.windows.Prepare) {
		l.forgetEarlyLocked(&l.staged, node{key: k, entry: e})
		return tokenState{}, nil
	}
	return tokenState{entry: e, staged: ok}, nil
}

// Known reports whether a token is staged, committed or aborted.
func (l *Ledger) Known(token string, now int64) bool {
	s, _ := l.lookUp(keyOf(token), now) // if the ledger is closed, Prepare says so
	return s.staged || s.committed || s.aborted
}

// Prepare stores e unseen under a token, which its tags must name too.
func (l *Ledger) Prepare(token string, e diskqueue.Entry) error {
	// A start would take an unsaved commit of the token's earlier use for this one's.
	if l.mayHaveUnsavedUse(keyOf(token), e.Time) {
		if err := l.Checkpoint(); err != nil {
			return err
		}
	}
	return l.appendStage(keyOf(token), e, l.holdLocked)
}

// mayHaveUnsavedUse reports whether a token may have ended before now, with a
// mark that is not saved. As a rule checkpoints come far sooner than windows end.
func (l *Ledger) mayHaveUnsavedUse(k key, now int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unsaved) == 0 {
		return false
	}
	first := l.unsaved[0]
	e, ended := l.ended.find(k)
	return first.time < l.endedCutoff || ended && e.round >= first.round && e.time < now
}

// appendStage writes a record to the staged log, and then calls note with mu held.
func (l *Ledger) appendStage(k key, e diskqueue.Entry, note func(key, entry)) error {
	l.staging.Lock()
	defer l.staging.Unlock()
	stage, err := l.openStage()
	if err != nil {
		return err
	}
	// Append would raise the time of a record that is written again, and so its expiry.
	first := stage.Next()
	if err := stage.Put(diskqueue.Batch{First: first, IDBase: stage.NextIDBase(), Entries: []diskqueue.Entry{e}}); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	note(k, entry{first: first, time: e.Time, count: uint32(e.Count)})
	return nil
}

// CheckAbort reports whether a token is yet to be aborted, or why it can't be.
// An unknown token is remembered as aborted too, in case its prepare is still
// on the way.
func (l *Ledger) CheckAbort(token string, now int64) (needed bool, err error) {
	switch s, err := l.lookUp(keyOf(token), now); {
	case err != nil || s.aborted:
		return false, err
	case s.committed:
		return false, fmt.Errorf("%w: it has been committed", ErrNoTransaction)
	case !s.staged:
		return true, l.MakeRoomForToken(now)
	}
	return true, nil
}

// Abort discards what is staged under a token, and ends the token.
func (l *Ledger) Abort(token string, now int64) error {
	tags := meta.Meta{Abort: token}
	e := diskqueue.Entry{Time: now, Tags: tags.Append(nil), Count: 1, Body: []byte{0}}
	return l.appendStage(keyOf(token), e, l.abortLocked)
}

// Transaction looks a token up for a commit. The owner lets nothing else
// touch the token until it has appended the messages and called Note.
func (l *Ledger) Transaction(token string, now int64) (Transaction, error) {
	k := keyOf(token)
	s, err := l.lookUp(k, now)
	switch {
	case err != nil:
		return Transaction{}, err
	case s.committed:
		return Transaction{Done: true, Stored: s.stored()}, nil
	case s.aborted:
		return Transaction{}, fmt.Errorf("%w: it has been aborted", ErrNoTransaction)
	case !s.staged:
		return Transaction{}, fmt.Errorf("%w: it was not prepared here, or has expired or been forgotten", ErrNoTransaction)
	}
	tx, err := l.readStaged(s.entry)
	if errors.Is(err, diskqueue.ErrMissing) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unstageLocked(k)
		err = fmt.Errorf("%w: its messages were damaged on disk", ErrNoTransaction)
	}
	return tx, err
}

func (l *Ledger) readStaged(e entry) (Transaction, error) {
	reader := l.stage.Load().NewReader()
	defer reader.Release()
	tx := Transaction{Count: int(e.count)}
	for seq := e.first; seq < e.end(); seq++ {
		m, err := reader.Get(seq)
		if err == nil && seq == e.first {
			tx.Meta, err = meta.Decode(m.Tags)
		}
		if err != nil {
			return Transaction{}, err
		}
		tx.Bodies = append(binary.BigEndian.AppendUint32(tx.Bodies, uint32(len(m.Body))), m.Body...)
	}
	return tx, nil
}

// Staged returns how many messages await a commit or an abort.
func (l *Ledger) Staged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.staged.messages
}

// StageBytes returns the disk space that staging takes.
func (l *Ledger) StageBytes() int64 {
	if stage := l.stage.Load(); stage != nil {
		return stage.Bytes()
	}
	return 0
}

// Sync makes every prepare and abort so far durable.
func (l *Ledger) Sync() error {
	if stage := l.stage.Load(); stage != nil {
		return stage.Sync()
	}
	return nil
}

// Vouch is [diskqueue.Log.Vouch] for the staged messages.
func (l *Ledger) Vouch() error {
	if stage := l.stage.Load(); stage != nil {
		return stage.Vouch()
	}
	return nil
}

// Compact frees the space of ended transactions now, for an owner that is short
// of it. So that asking again and again costs little, it does nothing until
// they have one in stageSparse of the staged log's messages, or with all any.
func (l *Ledger) Compact(all bool) error {
	stage := l.stage.Load()
	if stage == nil {
		return nil
	}
	if ended := l.Ended(); ended == 0 || !all && ended*stageSparse < ended+l.Staged() {
		return nil
	}
	if err := stage.Roll(); err != nil {
		return err
	}
	return l.freeStage(stage, func(needed, count int) bool { return needed < count })
}

// Ended returns how many messages of the staged log are no longer staged.
func (l *Ledger) Ended() (n int) {
	if stage := l.stage.Load(); stage != nil {
		for _, s := range stage.Segments() {
			n += s.Count
		}
	}
	return max(n-l.Staged(), 0)
}

// Purge leaves no byte of an ended transaction in any file.
func (l *Ledger) Purge() error {
	stage := l.stage.Load()
	if stage == nil {
		return nil
	}
	return errors.Join(l.Compact(true), stage.DropDamaged())
}

// TokensWithKey returns the tokens of the prepares that have a key.
func (l *Ledger) TokensWithKey(key string) (tokens []string, err error) {
	stage := l.stage.Load()
	if stage == nil || l.Staged() == 0 {
		return nil, nil
	}
	var keys [][]byte
	err = stage.Walk(0, stage.End(), func(s diskqueue.Span) error {
		if keys = meta.AppendKeys(keys[:0], s.Tags); !slices.ContainsFunc(keys, func(has []byte) bool { return string(has) == key }) {
			return nil
		}
		m, err := meta.Decode(s.Tags)
		l.mu.Lock()
		defer l.mu.Unlock()
		if e, staged := l.staged.find(keyOf(m.Prepare)); staged && e.first == s.First {
			tokens = append(tokens, m.Prepare)
		}
		return err
	})
	return tokens, err
}

// StagedUnder returns how many messages a token has staged.
func (l *Ledger) StagedUnder(token string, now int64) int {
	if s, _ := l.lookUp(keyOf(token), now); s.staged { // a closed ledger has none
		return int(s.count)
	}
	return 0
}

// Tidy makes a checkpoint, and frees the staged messages that nobody needs.
func (l *Ledger) Tidy() error {
	stage := l.stage.Load()
	if stage == nil {
		return l.Checkpoint()
	}
	if l.Staged() == 0 && stage.Bytes() >= stageRollBytes {
		if err := stage.Roll(); err != nil {
			return err
		}
	}
	return l.freeStage(stage, func(needed, count int) bool { return needed*stageSparse <= count })
}

// freeStage makes a checkpoint, removes the sealed segments that are all
// released, and rewrites those that are worth it.
func (l *Ledger) freeStage(stage *diskqueue.Log, worth func(needed, count int) bool) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	if err := l.checkpointLocked(); err != nil {
		return err
	}
	for _, s := range stage.Segments() {
		needed := 0
		for first, end := range stage.Ranges(s.First, s.End) {
			needed += int(end-first) - l.released.Count(first, end)
		}
		var err error
		switch {
		case !s.Sealed:
		case needed == 0:
			err = stage.Remove(s.First)
		case worth(needed, s.Count):
			err = stage.Rewrite(s.First, func(seq uint64) bool { return !l.released.Has(seq) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
