package replica

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

const (
	// The newest entries stay in memory up to cachedEntryBytes.
	cachedEntryBytes = 4 << 20
	logSegmentBytes  = 32 << 20

	// A record's tags are its kind and two numbers: an entry's term and index, or
	// a vote's term and member. An entry's data is the body.
	recordTagsLen = 1 + 8 + 8
	recordOps     = 'o'
	recordChange  = 'c'
	recordVote    = 'v'
)

// errLost means that a copy must never speak under its id again.
var errLost = errors.New("the copy may have forgotten a vote or an entry")

// A raftLog keeps Raft's entries and votes as the messages of a diskqueue. It
// only grows: a later record for an index cuts off the entries from there on.
// It is Raft's Storage, but for InitialState and Snapshot.
type raftLog struct {
	log     *diskqueue.Log
	damaged atomic.Bool

	// writing is held from a write to the end of its sync, and guards vote.
	writing sync.Mutex
	vote    vote

	mu          sync.Mutex
	base        position // the entry before the first
	entries     []logEntry
	bytes       int64
	cachedFrom  int // entries from here on have their data in memory
	cachedBytes int
}

type logEntry struct {
	term, seq uint64
	size      int
	written   time.Time
	cached    *pb.Entry
}

func recordTags(kind byte, a, b uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{kind}, a), b)
}

// open reads the log that belongs to a state. What it has is then durable.
func (l *raftLog) open(cfg *Config, cache *diskqueue.Cache, dir string, s state, onDamage func()) (err error) {
	if err := cfg.FS.Mkdir(dir); err != nil {
		return err
	}
	if l.log, err = cache.Open(cfg.FS, dir, diskqueue.Options{SegmentBytes: logSegmentBytes, OnDamage: func() {
		l.damaged.Store(true)
		onDamage()
	}}); err != nil {
		return err
	}
	if s.Log != 0 && s.Log != l.log.IDBase() {
		return fmt.Errorf("%w: its Raft log is missing", errLost)
	}
	l.vote = s.Vote
	if err := l.log.Walk(s.LogFrom, l.log.End(), l.loadRecord); err != nil {
		return err
	}
	if l.damaged.Load() {
		return fmt.Errorf("%w: its Raft log is damaged", errLost)
	}
	if err := l.startAt(s.Checkpoint); err != nil {
		return err
	}
	if l.last() < s.Commit {
		return fmt.Errorf("%w: its Raft log ends at %d, and had entry %d", errLost, l.last(), s.Commit)
	}
	l.cachedFrom = len(l.entries)
	return l.log.Sync()
}

func (l *raftLog) loadRecord(span diskqueue.Span) error {
	if len(span.Tags) != recordTagsLen {
		return fmt.Errorf("%w: its Raft log has a foreign record", errLost)
	}
	term, number := binary.BigEndian.Uint64(span.Tags[1:]), binary.BigEndian.Uint64(span.Tags[9:])
	if span.Tags[0] == recordVote {
		l.vote = l.vote.or(vote{term, number})
		return nil
	}
	e, err := l.read(span.First)
	if err != nil {
		return err
	}
	if number <= l.base.Index || number > l.last()+1 || len(l.entries) == 0 {
		l.base, l.entries, l.bytes = position{Index: number - 1}, nil, 0 // what came before has been dropped
	}
	l.cutLocked(number)
	l.entries = append(l.entries, logEntry{term: term, seq: span.First, size: len(e.GetData()), written: time.Now()})
	l.bytes += int64(len(e.GetData()))
	return nil
}

// startAt makes sure that the entries go on from a checkpoint, and gives the base its term.
func (l *raftLog) startAt(checkpoint position) error {
	switch {
	case len(l.entries) == 0 || l.last() < checkpoint.Index:
		l.base, l.entries, l.bytes = checkpoint, nil, 0
	case l.base.Index == checkpoint.Index:
		l.base = checkpoint
	case l.base.Index < checkpoint.Index && l.at(checkpoint.Index).term == checkpoint.Term:
		l.dropLocked(l.base.Index + 1)
	default:
		return fmt.Errorf("%w: its Raft log does not follow its checkpoint", errLost)
	}
	return nil
}

func (l *raftLog) read(seq uint64) (*pb.Entry, error) {
	reader := l.log.NewReader()
	defer reader.Release()
	m, err := reader.Get(seq)
	if errors.Is(err, diskqueue.ErrMissing) || err == nil && len(m.Tags) != recordTagsLen {
		return nil, fmt.Errorf("%w: its Raft log is damaged", errLost)
	} else if err != nil {
		return nil, err
	}
	e := &pb.Entry{Term: new(binary.BigEndian.Uint64(m.Tags[1:])), Index: new(binary.BigEndian.Uint64(m.Tags[9:]))}
	if len(m.Body) > 0 {
		e.Data = bytes.Clone(m.Body)
	}
	if m.Tags[0] == recordChange {
		e.Type = pb.EntryConfChange.Enum()
	}
	return e, nil
}

func (l *raftLog) last() uint64              { return l.base.Index + uint64(len(l.entries)) }
func (l *raftLog) at(index uint64) *logEntry { return &l.entries[index-l.base.Index-1] }

// write adds entries and a vote, unless that is zero, and reports whether there
// is anything to sync. The caller holds writing.
func (l *raftLog) write(entries []*pb.Entry, v vote) (wrote bool, err error) {
	records := make([]diskqueue.Entry, 0, len(entries)+1)
	if v = l.vote.or(v); v != l.vote {
		// It goes first, so that no crash leaves entries of a term that it lacks.
		records = append(records, diskqueue.Entry{Count: 1, Tags: recordTags(recordVote, v.Term, v.For)})
	}
	skip := uint64(len(records))
	for _, e := range entries {
		kind := byte(recordOps)
		if e.GetType() == pb.EntryConfChange {
			kind = recordChange
		}
		records = append(records, diskqueue.Entry{Count: 1, Tags: recordTags(kind, e.GetTerm(), e.GetIndex()), Body: e.GetData()})
	}
	if len(records) == 0 {
		return false, nil
	}
	first, err := l.log.Append(records)
	if err != nil {
		return false, err
	}
	l.vote = v
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, e := range entries {
		l.cutLocked(e.GetIndex())
		size := len(e.GetData())
		l.entries = append(l.entries, logEntry{e.GetTerm(), first + skip + uint64(i), size, time.Now(), e})
		l.bytes, l.cachedBytes = l.bytes+int64(size), l.cachedBytes+size
	}
	for ; l.cachedBytes > cachedEntryBytes && l.cachedFrom < len(l.entries)-maxUnapplied; l.cachedFrom++ {
		l.uncache(&l.entries[l.cachedFrom])
	}
	return true, nil
}

func (l *raftLog) uncache(e *logEntry) {
	if e.cached != nil {
		e.cached, l.cachedBytes = nil, l.cachedBytes-e.size
	}
}

func (l *raftLog) forget(entries []logEntry) {
	for i := range entries {
		l.bytes -= int64(entries[i].size)
		l.uncache(&entries[i])
	}
}

// cutLocked forgets the entries from index on.
func (l *raftLog) cutLocked(index uint64) {
	if kept := int(index - l.base.Index - 1); kept < len(l.entries) {
		l.forget(l.entries[kept:])
		l.entries, l.cachedFrom = l.entries[:kept], min(l.cachedFrom, kept)
	}
}

// dropLocked forgets the entries up to index.
func (l *raftLog) dropLocked(index uint64) {
	n := int(index - l.base.Index)
	l.base = position{index, l.entries[n-1].term}
	l.forget(l.entries[:n])
	l.entries, l.cachedFrom = slices.Clone(l.entries[n:]), max(l.cachedFrom-n, 0)
}

// restartAt forgets every entry, for a store that has been filled up to base.
func (l *raftLog) restartAt(base position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.base, l.entries, l.bytes, l.cachedFrom, l.cachedBytes = base, nil, 0, 0, 0
}

// seal ends the active segment. Once the vote that it returns has been saved
// elsewhere, the records below end are needed only as entries.
func (l *raftLog) seal() (v vote, end uint64, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.vote, l.log.End(), l.log.Roll()
}

// A retention says which entries, of those that a checkpoint covers, to keep
// for members that lack them.
type retention struct {
	after uint64
	// Only those written since stay, and those past pinned.
	since    time.Time
	pinned   uint64
	maxBytes int64
}

// compact drops what it may of the entries up to checkpoint, and of the records below end.
func (l *raftLog) compact(checkpoint, end uint64, keep retention) error {
	l.mu.Lock()
	to, bytes := l.base.Index, l.bytes
	for ; to < min(checkpoint, l.last()); to++ {
		e := l.at(to + 1)
		if to+1 > keep.after && (e.written.After(keep.since) || to+1 > keep.pinned) && bytes <= keep.maxBytes {
			break
		}
		bytes -= int64(e.size)
	}
	if to > l.base.Index {
		l.dropLocked(to)
	}
	if len(l.entries) > 0 {
		end = min(end, l.entries[0].seq)
	}
	l.mu.Unlock()

	var needless []uint64
	for _, s := range l.log.Segments() {
		if s.Sealed && s.End <= end {
			needless = append(needless, s.First)
		}
	}
	return l.log.Remove(needless...)
}

// Entries implements [raft.Storage]. Raft panics at any error but its own.
func (l *raftLog) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	wanted, err := l.span(lo, hi, maxSize)
	if err != nil {
		return nil, err
	}
	entries := make([]*pb.Entry, len(wanted))
	for i, e := range wanted {
		if entries[i] = e.cached; e.cached != nil {
			continue
		}
		if entries[i], err = l.read(e.seq); err != nil {
			if first, _ := l.FirstIndex(); lo < first {
				return nil, raft.ErrCompacted
			}
			panic(err) // the group makes it the copy's failure
		}
	}
	return entries, nil
}

func (l *raftLog) span(lo, hi, maxSize uint64) ([]logEntry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lo <= l.base.Index {
		return nil, raft.ErrCompacted
	} else if hi > l.last()+1 || lo >= hi {
		return nil, raft.ErrUnavailable
	}
	// Raft's own count of an entry's size includes its term and index.
	const overhead = 32
	all, n := l.entries[lo-l.base.Index-1:hi-l.base.Index-1], 1
	for size := uint64(all[0].size + overhead); n < len(all); n++ {
		if size += uint64(all[n].size + overhead); size > maxSize && maxSize != math.MaxUint64 {
			break
		}
	}
	return slices.Clone(all[:n]), nil
}

// Term implements [raft.Storage].
func (l *raftLog) Term(index uint64) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case index < l.base.Index:
		return 0, raft.ErrCompacted
	case index == l.base.Index:
		return l.base.Term, nil
	case index > l.last():
		return 0, raft.ErrUnavailable
	}
	return l.at(index).term, nil
}

// LastIndex implements [raft.Storage].
func (l *raftLog) LastIndex() (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last(), nil
}

// FirstIndex implements [raft.Storage].
func (l *raftLog) FirstIndex() (uint64, error) { return l.start().Index + 1, nil }

func (l *raftLog) start() position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.base
}

func (l *raftLog) discard() {
	if l.log != nil {
		l.log.Discard()
	}
}
