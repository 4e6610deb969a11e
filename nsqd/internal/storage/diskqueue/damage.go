package diskqueue

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A Problem is a kind of [Damage], in words fit for an operator.
type Problem string

// The problems that a log can have.
const (
	BadRecords      Problem = "damaged records"
	BadHeader       Problem = "damaged segment header"
	BadMetadata     Problem = "damaged metadata"
	ForeignSegment  Problem = "segment belongs to another log or place"
	MissingMessages Problem = "segment missing or cut short"
)

// A Damage is one thing that is wrong with a log's files.
type Damage struct {
	Problem        Problem
	File           string // its name in the log's directory; empty if that is not known
	Offset, Length int64  // the bytes concerned, if any
	First, End     uint64 // whatever the log held in [First, End) is lost
}

func gapDamage(s *segment, g gap, end uint64) Damage {
	d := Damage{BadRecords, fileName(s.first, segmentSuffix), g.offset, g.length, g.first, max(g.first, end)}
	if g.offset+g.length <= segmentHeaderLen && d.First == d.End {
		d.Problem = BadHeader
	}
	return d
}

// asideName returns the name of the file that keeps d's bytes.
func (d Damage) asideName() string {
	return fmt.Sprintf("%s.%d+%d%s", d.File, d.Offset, d.Length, asideSuffix)
}

// report logs and counts d, and keeps its bytes aside. It says whether they are safe.
func (l *Log) report(d Damage) bool {
	l.damaged.Add(1)
	attrs := []any{"file", filepath.Join(l.dir, d.File)}
	if d.First < d.End {
		attrs = append(attrs, "first_lost", d.First, "last_lost", d.End-1)
	}
	var err error
	if d.Length > 0 {
		attrs = append(attrs, "offset", d.Offset, "bytes", d.Length)
		if err = l.keepAside(d); err == nil {
			attrs = append(attrs, "kept_in", d.asideName())
		} else {
			attrs = append(attrs, "not_kept", err)
		}
	}
	l.cache.logger.Error(string(d.Problem)+"; the rest of the log is served", attrs...)
	return err == nil
}

func (l *Log) keepAside(d Damage) error {
	src, err := l.fs.Open(filepath.Join(l.dir, d.File), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer src.Close()
	path := filepath.Join(l.dir, d.asideName())
	dst, err := l.fs.Open(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err = copyRange(dst, 0, src, d.Offset, d.Length); err == nil {
		err = dst.Sync()
	}
	if err = errors.Join(err, dst.Close()); err != nil {
		_ = l.fs.Remove(path) // half a copy would pass for a whole one
		return err
	}
	return l.fs.SyncDir(l.dir)
}

// DropDamaged leaves no damaged bytes of records in any file. It rewrites the
// segments that have some set aside, and then durably removes those copies, and
// whatever an earlier removal or rewrite has failed to. The order matters: Open takes
// damage that has no copy for new.
func (l *Log) DropDamaged() error {
	names, err := l.fs.List(l.dir)
	if err = errors.Join(err, l.Remove()); err != nil {
		return err
	}
	for _, name := range names {
		digits, _, _ := strings.Cut(name, segmentSuffix)
		if first, ok := parseFileName(digits, ""); ok && strings.HasSuffix(name, asideSuffix) {
			if err := errors.Join(l.Roll(), l.Rewrite(first, func(uint64) bool { return true })); err != nil {
				return err
			}
		}
	}
	l.tidying.Lock()
	defer l.tidying.Unlock()
	names, err = l.fs.List(l.dir) // a rewrite may have found more
	for _, name := range names {
		if strings.Contains(name, segmentSuffix) && strings.HasSuffix(name, asideSuffix) || strings.HasSuffix(name, rewriteSuffix) {
			l.cache.logger.Warn("a file is removed, as it may have bytes of erased messages", "file", filepath.Join(l.dir, name))
			err = errors.Join(err, removeFile(l.fs, filepath.Join(l.dir, name)))
		}
	}
	return errors.Join(err, l.fs.SyncDir(l.dir))
}

// lose takes the sequences from a gap in s up to end out of the log. It reports
// the gap unless they were out already. But a gap in what this process has yet
// to sync is a write that the kernel gave up on: that fails the log instead, so
// that Recover can mend it.
func (l *Log) lose(s *segment, g gap, end uint64) error {
	l.mu.Lock()
	current := l.findLocked(s.first) == s
	unsynced := current && s.dirty && !s.doubtful && g.offset+g.length > s.synced
	rest := s.runs.from(g.first)
	held := current && len(rest) > 0 && max(rest[0].first, g.first) < end
	l.mu.Unlock()
	if unsynced {
		return l.fail(s, errors.New("bytes that were written are not there"))
	} else if !held {
		return nil
	}

	l.warnOfDamage()
	var lost bool
	l.mu.Lock()
	s.runs, lost = s.runs.remove(run{g.first, end})
	s.staleRuns, l.needsUpkeep = s.staleRuns || lost, l.needsUpkeep || lost
	l.mu.Unlock()
	if lost {
		l.report(gapDamage(s, g, end))
	}
	return nil
}

func (l *Log) warnOfDamage() {
	if l.onDamage != nil {
		l.onDamage()
	}
}

// checkVanished reports whether err means that somebody else has removed the
// file of s. If so, s is sealed and emptied.
func (l *Log) checkVanished(s *segment, err error) bool {
	if !errors.Is(err, fs.ErrNotExist) || s.retired() {
		return false
	}
	l.warnOfDamage()
	l.mu.Lock()
	d := Damage{Problem: MissingMessages, File: fileName(s.first, segmentSuffix), First: s.first, End: s.end}
	lost := len(s.runs) > 0
	s.runs, s.badIndex, l.needsUpkeep = nil, true, true
	if l.active == s {
		l.active = nil
	}
	l.mu.Unlock()
	if lost {
		l.report(d)
	}
	return true
}
