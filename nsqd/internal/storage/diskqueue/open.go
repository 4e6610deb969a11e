package diskqueue

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// Open opens the log in dir, which must exist, or starts one there. It ignores
// files that are not the log's. It cuts off torn writes quietly, reports damage,
// and fails only on an I/O error or an [ErrNewerFormat].
//
// It reads only what no index covers, and as a rule syncs nothing. A log keeps
// the files that it has used open, so fsys should come from [vfs.Limit].
func (c *Cache) Open(fsys vfs.FS, dir string, o Options) (*Log, error) {
	dir = filepath.Clean(dir)
	v, err := takeSurvey(fsys, dir, false)
	if err != nil {
		return nil, fmt.Errorf("open log %s: %w", dir, err)
	}
	return c.open(v, o)
}

func (c *Cache) open(v *survey, o Options) (*Log, error) {
	if !v.identified && o.IDBase != 0 {
		v.base = o.IDBase
	}
	l := &Log{
		cache: c, fs: v.fs, dir: v.dir, identity: v.identity, newest: v.newest,
		segmentBytes: cmp.Or(o.SegmentBytes, DefaultSegmentBytes), onDamage: o.OnDamage,
	}
	l.progress.L = &l.mu
	l.keys.of, l.keys.onDue = o.Keys, o.OnKeysDue
	l.keys.used.Store(slices.ContainsFunc(v.names, func(name string) bool { return strings.HasSuffix(name, keysSuffix) }))
	if err := l.adopt(v); err != nil {
		l.shut()
		return nil, fmt.Errorf("open log %s: %w", v.dir, err)
	}
	return l, nil
}

// adopt sets the log up from a survey, and repairs its directory.
func (l *Log) adopt(v *survey) error {
	next, reserved := v.resume()
	l.next.Store(next)
	l.meta.generation, l.meta.reserved = v.generation, reserved
	l.meta.exists, l.meta.rooted = v.state >= metaUnsynced, v.state == metaSound
	l.identitySaved = l.meta.exists
	l.needsUpkeep = !l.meta.exists || len(v.damage) > 0
	if v.state == metaAbsent && !v.identified {
		l.limit = reserved
	}

	if err := l.updateMeta(v); err != nil {
		return err
	}
	unkept := l.reportAll(v)
	for _, name := range v.pendingDeletes {
		_ = l.fs.Remove(filepath.Join(l.dir, name)) // harmless if it stays
	}
	for _, s := range v.segments {
		if err := l.adoptSegment(v, s, unkept[fileName(s.first, segmentSuffix)]); err != nil {
			return err
		}
	}
	if n := len(v.segments); n > 0 && v.clean {
		if s := v.segments[n-1]; s.first == v.active && s.end == next && len(s.runs) > 0 && !s.flawed && s.torn == 0 {
			l.active = s.segment
		}
	}
	l.loadEpochs(v)
	l.end.Store(max(v.end(), v.durable))
	l.durable.Store(l.End())
	if l.dirDirty {
		l.durable.Store(max(v.durable, 1))
	}
	l.needsUpkeep = l.needsUpkeep || l.dirDirty || slices.ContainsFunc(l.segments, func(s *segment) bool {
		return s.checkpointDue(true)
	})
	return nil
}

// updateMeta brings the metadata up to date before anything else is changed.
func (l *Log) updateMeta(v *survey) error {
	// If this process is killed after cutting, the next sees nothing to cut. It
	// must still sync, or a power cut could bring the torn bytes back.
	l.cutting = v.cutting || slices.ContainsFunc(v.segments, func(s *surveyed) bool { return s.torn > 0 || s.end == s.first })
	l.dirDirty = l.cutting
	l.meta.generation++
	m := v.meta
	m.generation, m.cutting = l.meta.generation, l.cutting
	switch {
	case v.state == metaUnsynced:
		// Next must never fall, so the reservation that it came from must be on disk.
		if err := l.fs.SyncDir(l.dir); err != nil {
			return err
		}
		return l.storeMeta(m)
	case v.state == metaSound && m.cutting != v.cutting:
		_ = l.writeSlot(m, hintSlot) // at worst, torn bytes are later taken for damage
	}
	return nil
}

// reportAll reports the damage that an earlier start has not, and returns the
// files of which some could not be kept aside.
func (l *Log) reportAll(v *survey) (unkept map[string]bool) {
	unkept = map[string]bool{}
	for _, d := range v.damage {
		known := (d.Problem == BadRecords || d.Problem == BadHeader) && v.has(d.asideName())
		if known {
			continue
		}
		if l.warnOfDamage(); !l.report(d) {
			unkept[d.File] = true
		}
	}
	return unkept
}

func (l *Log) adoptSegment(v *survey, s *surveyed, unkept bool) error {
	if s.end == s.first {
		// It has nothing to serve. If its bytes could not be copied, it is its own copy.
		path := l.path(s.first, segmentSuffix)
		if unkept {
			return l.fs.Rename(path, path+asideSuffix)
		}
		return l.fs.Remove(path)
	}
	l.segments, l.newest, s.synced = append(l.segments, s.segment), max(l.newest, s.newest), s.size
	if s.end > min(v.durable, s.vouched) || s.torn > 0 || v.cutting && s.end == v.durable {
		// The last process may have been killed before it synced this, or its sync may have failed.
		s.synced, s.dirty, s.doubtful, l.dirDirty = s.indexed, true, true, true
	}
	if s.torn == 0 {
		return nil
	}
	f, err := l.file(s.segment)
	if err != nil {
		return err
	}
	return f.Truncate(s.size)
}
