package ledger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/meta"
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

func (l *Ledger) openStage() (err error) {
	if l.closed {
		return fs.ErrClosed
	}
	if l.stage != nil {
		return nil
	}
	dir := filepath.Join(l.cfg.Dir, StagedName)
	if err := l.cfg.FS.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	l.stage, err = l.cfg.Store.Open(l.cfg.FS, dir, diskqueue.Options{SegmentBytes: stageSegmentBytes})
	return err
}

func (l *Ledger) loadStage(names []string, now int64) error {
	if !slices.Contains(names, StagedName) {
		return nil
	}
	if err := l.openStage(); err != nil {
		return err
	}
	unsaved := make(map[key]bool, len(l.unsaved))
	for _, m := range l.unsaved {
		unsaved[m.key] = true
	}
	return walk(l.stage, 0, func(m *meta.Meta, at Stored, recordTime int64) {
		k := keyOf(m.Prepare + m.Abort)
		outcome, settled := l.settled.get(k, now, l.windows.Prepare)
		if settled {
			recordTime = min(recordTime, outcome.time) // the clock may have stepped back
		}
		switch {
		case now-recordTime >= int64(l.windows.Prepare):
		case m.Abort != "" && !settled:
			l.record(mark{abortMark, k, entry{time: recordTime}})
		case m.Prepare != "" && (!settled || unsaved[k]):
			l.hold(k, entry{at.First, recordTime, uint32(at.Count)})
		}
	})
}

func (l *Ledger) hold(k key, e entry) {
	if old, ok := l.staged.entries[k]; ok {
		l.unstage(k, old)
	}
	l.staged.put(k, e)
	l.live.Add(e.first, e.end())
}

func (l *Ledger) unstage(k key, e entry) {
	l.staged.remove(k)
	l.live.Remove(e.first, e.end())
}

// Known reports whether a token is staged, committed or aborted.
func (l *Ledger) Known(token string, now int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	k := keyOf(token)
	_, staged := l.staged.get(k, now, l.windows.Prepare)
	_, settled := l.settled.get(k, now, l.windows.Prepare)
	return staged || settled
}

// Prepare stores e unseen under m.Prepare, which must not be Known.
func (l *Ledger) Prepare(m *meta.Meta, e diskqueue.Entry) error {
	if err := l.roomForToken(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	first, err := l.appendStage(m, e)
	if err == nil {
		l.hold(keyOf(m.Prepare), entry{first, e.Time, uint32(e.Count)})
	}
	return err
}

func (l *Ledger) appendStage(m *meta.Meta, e diskqueue.Entry) (uint64, error) {
	if err := l.openStage(); err != nil {
		return 0, err
	}
	e.Tags = m.Append(nil)
	return l.stage.Append([]diskqueue.Entry{e})
}

// Abort discards what is staged under token. An unknown token is remembered
// as aborted too, in case its prepare is still on the way.
func (l *Ledger) Abort(token string, now int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	k := keyOf(token)
	if e, ok := l.settled.get(k, now, l.windows.Prepare); ok {
		if e.count > 0 {
			return fmt.Errorf("%w: it has been committed", ErrNoTransaction)
		}
		return nil
	}
	if _, ok := l.staged.entries[k]; !ok {
		if err := l.roomForToken(); err != nil {
			return err
		}
	}
	_, err := l.appendStage(&meta.Meta{Abort: token}, diskqueue.Entry{Time: now, Count: 1, Body: []byte{0}})
	if err == nil {
		l.record(mark{abortMark, k, entry{time: now}})
	}
	return err
}

// Transaction looks a token up for a commit. The owner lets nothing else
// touch the token until it has appended the messages and called Note.
func (l *Ledger) Transaction(token string, now int64) (Transaction, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return Transaction{}, fs.ErrClosed // not "unknown": the tables are empty
	}
	k := keyOf(token)
	if e, ok := l.settled.get(k, now, l.windows.Prepare); ok {
		if e.count == 0 {
			return Transaction{}, fmt.Errorf("%w: it has been aborted", ErrNoTransaction)
		}
		return Transaction{Done: true, Stored: e.stored()}, nil
	}
	e, ok := l.staged.get(k, now, l.windows.Prepare)
	if !ok {
		return Transaction{}, fmt.Errorf("%w: it was not prepared on this node, or has expired", ErrNoTransaction)
	}
	tx, err := l.readStaged(e)
	if errors.Is(err, diskqueue.ErrMissing) {
		l.unstage(k, e)
		err = fmt.Errorf("%w: its messages were damaged on disk", ErrNoTransaction)
	}
	return tx, err
}

func (l *Ledger) readStaged(e entry) (Transaction, error) {
	reader := l.stage.NewReader()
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
	if l.stage == nil {
		return 0
	}
	messages := l.live.Len()
	for _, m := range l.unsaved {
		if m.kind != dedupMark {
			messages -= int(l.staged.entries[m.key].count)
		}
	}
	return max(messages, 0)
}

// stageLog returns the staged log, or nil if there has been no need for one.
func (l *Ledger) stageLog() *diskqueue.Log {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stage
}

// StageBytes returns the disk space that staging takes.
func (l *Ledger) StageBytes() int64 {
	if stage := l.stageLog(); stage != nil {
		return stage.Bytes()
	}
	return 0
}

// Sync makes every prepare and abort so far durable.
func (l *Ledger) Sync() error {
	if stage := l.stageLog(); stage != nil {
		return stage.Sync()
	}
	return nil
}

// Compact frees the space of ended transactions now, for an owner that is short
// of it. So that asking again and again costs little, it does nothing until
// they have one in stageSparse of the staged log's messages.
func (l *Ledger) Compact() error {
	stage := l.stageLog()
	if stage == nil {
		return nil
	}
	held := 0
	for _, s := range stage.Segments() {
		held += s.Count
	}
	if ended := held - l.Staged(); ended <= 0 || ended*stageSparse < held {
		return nil
	}
	if err := stage.Roll(); err != nil {
		return err
	}
	return l.freeStage(stage, func(needed, count int) bool { return needed < count })
}

func (l *Ledger) sweepStage(stage *diskqueue.Log) error {
	if l.Staged() == 0 && stage.Bytes() >= stageRollBytes {
		if err := stage.Roll(); err != nil {
			return err
		}
	}
	return l.freeStage(stage, func(needed, count int) bool { return needed*stageSparse <= count })
}

// freeStage removes the sealed segments that hold nothing staged, and rewrites
// those that are worth it.
func (l *Ledger) freeStage(stage *diskqueue.Log, worth func(needed, count int) bool) error {
	// Listed first, so that the checkpoint covers each abort that they hold.
	segments := stage.Segments()
	if err := l.Checkpoint(); err != nil {
		return err
	}
	l.mu.Lock()
	live := l.live.Clone()
	l.mu.Unlock()
	for _, s := range segments {
		var err error
		switch needed := live.Count(s.First, s.End); {
		case !s.Sealed:
		case needed == 0:
			err = stage.Remove(s.First)
		case worth(needed, s.Count):
			err = stage.Rewrite(s.First, live.Has)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) recoverStage() error {
	if l.stage == nil {
		return nil
	}
	if err := l.stage.Recover(); err != nil {
		return err
	}
	for k, e := range l.staged.entries {
		if !holds(l.stage, e.first) {
			l.unstage(k, e)
		}
	}
	return nil
}
