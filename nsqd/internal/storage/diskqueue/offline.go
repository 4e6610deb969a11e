package diskqueue

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A Report describes a log's files.
type Report struct {
	IDBase   uint64 // 0 if no file has it
	Next     uint64 // where the log would go on
	Clean    bool   // it was closed, and so goes on without a gap
	Segments []SegmentReport
	Damage   []Damage
	Aside    []string // files that keep bytes found damaged earlier
}

// A SegmentReport describes one segment file.
type SegmentReport struct {
	Segment
	File  string
	Index IndexState
}

// An IndexState is the condition of a segment's index file. None is a loss.
type IndexState string

// The states of an index.
const (
	IndexSound    IndexState = "sound"
	IndexAbsent   IndexState = "absent"   // small segments have none
	IndexUnusable IndexState = "unusable" // it will be rebuilt
)

// Inspect describes the log in dir, which must not be open, as a start would
// find it. It trusts indexes, so it is quick but can miss damaged records. It
// changes nothing.
func Inspect(fsys vfs.FS, dir string) (Report, error) { return examine(fsys, dir, false) }

// Verify is like [Inspect], but checks every byte.
func Verify(fsys vfs.FS, dir string) (Report, error) { return examine(fsys, dir, true) }

func examine(fsys vfs.FS, dir string, thorough bool) (Report, error) {
	v, err := takeSurvey(fsys, dir, thorough)
	if err != nil {
		return Report{}, fmt.Errorf("read log %s: %w", dir, err)
	}
	return v.report(), nil
}

// Salvage rewrites the log in dir, which must not be open, without its damage,
// whose bytes are kept aside. Every sound message keeps its id. It returns what
// [Verify] would have said before; afterwards Verify finds nothing. It needs
// room for a copy of one segment, and can be run again if it is interrupted.
func Salvage(fsys vfs.FS, dir string) (Report, error) {
	v, err := takeSurvey(fsys, filepath.Clean(dir), true)
	if err != nil {
		return Report{}, fmt.Errorf("read log %s: %w", dir, err)
	}
	report := v.report()
	if len(v.damage) == 0 && len(v.pendingDeletes) == 0 {
		return report, nil
	}
	l, err := NewCache(CacheOptions{Logger: slog.New(slog.DiscardHandler)}).open(v, Options{})
	if err != nil {
		return report, err
	}
	return report, errors.Join(l.rewriteFlawed(v), l.Close())
}

func (l *Log) rewriteFlawed(v *survey) error {
	names, err := l.fs.List(l.dir)
	if err != nil {
		return err
	}
	for _, d := range v.damage {
		if d.Length > 0 && slices.Contains(names, d.File) && !slices.Contains(names, d.asideName()) {
			if err := l.keepAside(d); err != nil {
				return fmt.Errorf("keep the damaged bytes of %s: %w", d.File, err)
			}
		}
	}
	for _, s := range v.segments {
		if s.flawed {
			if err := l.Rewrite(s.first, func(uint64) bool { return true }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *survey) report() Report {
	r := Report{Clean: v.clean, Damage: v.damage}
	r.Next, _ = v.resume()
	if v.identified {
		r.IDBase = v.base
	}
	for _, s := range v.segments {
		if !s.foreign {
			sealed := !v.clean || s.first != v.active
			r.Segments = append(r.Segments, SegmentReport{s.describe(sealed), fileName(s.first, segmentSuffix), s.index})
		}
	}
	for _, name := range v.names {
		if strings.HasSuffix(name, asideSuffix) {
			r.Aside = append(r.Aside, name)
		}
	}
	return r
}

// checkPages verifies the pages of an index file.
func checkPages(fsys vfs.FS, path string, pages []page) error {
	b, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	for _, p := range pages {
		if end := p.position + int64(p.length); end > int64(len(b)) || checksum(b[p.position:end]) != p.sum {
			return errCorrupt
		}
	}
	return nil
}
