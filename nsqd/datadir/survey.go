package datadir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/volume"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A method is how a survey treats the files.
type method struct {
	log     func(vfs.FS, string) (diskqueue.Report, error)
	repairs bool
}

var (
	inspect = method{log: diskqueue.Inspect}
	verify  = method{log: diskqueue.Verify}
	salvage = method{log: diskqueue.Salvage, repairs: true}
)

type surveyor struct {
	method
	fs     vfs.FS
	dir    string
	report Report
}

func survey(ctx context.Context, fsys vfs.FS, dir string, m method) (Report, error) {
	s := surveyor{m, fsys, dir, Report{Topics: []Topic{}, Damage: []Damage{}, Aside: []string{}}}
	entries, err := fsys.List(filepath.Join(dir, node.TopicsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return Report{}, fmt.Errorf("%s holds no Millrace data: it has no directory %q", dir, node.TopicsDir)
	} else if err != nil {
		return Report{}, err
	}
	if m.repairs && slices.Contains(entries, volume.WALName) {
		return s.replayAndRepair(ctx)
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		if topic, ok := store.TopicOfDir(entry); ok {
			if err := s.checkTopic(topic, filepath.Join(node.TopicsDir, entry)); err != nil {
				return Report{}, fmt.Errorf("topic %s: %w", topic, err)
			}
		} else if err := s.checkShared(entry); err != nil {
			return Report{}, err
		}
	}
	if err := s.count(); err != nil {
		return Report{}, err
	}
	return s.report, nil
}

// replayAndRepair first puts back what the write-ahead log has. A repaired log
// counts as synced, and so would not take it.
func (s *surveyor) replayAndRepair(ctx context.Context) (Report, error) {
	before, err := survey(ctx, s.fs, s.dir, verify)
	if err == nil {
		err = s.startAndStop()
	}
	if err != nil {
		return Report{}, err
	}
	after, err := survey(ctx, s.fs, s.dir, s.method)
	after.Damage = before.Damage
	return after, err
}

// checkShared checks an entry of the topics' folder that belongs to no one topic.
func (s *surveyor) checkShared(entry string) error {
	switch path := filepath.Join(node.TopicsDir, entry); entry {
	case volume.WALName:
		return s.checkLog("", path)
	case store.CatalogName:
		return s.checkJournal("", path)
	}
	return nil
}

// checkTopic, like the methods below, takes a path within the data directory.
func (s *surveyor) checkTopic(topic, path string) error {
	names, err := s.fs.List(filepath.Join(s.dir, path))
	if err != nil {
		return err
	}
	for _, name := range names {
		if name == ledger.StagedName {
			err = s.checkLog(topic, filepath.Join(path, name))
		} else if strings.HasSuffix(name, ".journal") {
			err = s.checkJournal(topic, filepath.Join(path, name))
		}
		if err != nil {
			return err
		}
	}
	return s.checkLog(topic, path)
}

func (s *surveyor) checkLog(topic, path string) error {
	found, err := s.log(s.fs, filepath.Join(s.dir, path))
	if err != nil {
		return err
	}
	for _, d := range found.Damage {
		problem := string(d.Problem)
		if d.Length > 0 {
			problem += fmt.Sprintf(" (%d bytes at offset %d)", d.Length, d.Offset)
		}
		if d.First < d.End {
			problem += fmt.Sprintf(": any messages from sequence %d to %d are lost", d.First, d.End-1)
		}
		s.report.Damage = append(s.report.Damage, Damage{topic, filepath.Join(path, d.File), problem})
	}
	// Listed afresh, as a salvage adds to them.
	names, err := s.fs.List(filepath.Join(s.dir, path))
	for _, name := range names {
		if strings.HasSuffix(name, journal.DamagedSuffix) {
			s.report.Aside = append(s.report.Aside, filepath.Join(path, name))
		}
	}
	return err
}

// journalKind returns the kind of the journal at path, and what damage to it costs.
func journalKind(path string) (kind journal.Kind, cost string) {
	if _, ok := store.ChannelOfFile(filepath.Base(path)); ok {
		return journal.Channel, "finished messages may be delivered again"
	}
	if filepath.Base(path) == store.CatalogName {
		return journal.Topic, "files that are missing may go unnoticed"
	}
	return journal.Topic, "pauses, emptied messages or dedup ids may be forgotten"
}

func (s *surveyor) checkJournal(topic, path string) error {
	kind, cost := journalKind(path)
	fsys := s.fs
	if !s.repairs {
		fsys = vfs.Overlay(fsys) // opening a journal tidies it
	}
	var frames [][]byte
	file, condition, err := journal.Open(fsys, filepath.Join(s.dir, path), kind, func(frame []byte) error {
		if s.repairs {
			frames = append(frames, bytes.Clone(frame))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if condition == journal.Unreadable || topic == "" { // a part of the catalog could name what was deleted
		frames = nil
	}
	if condition != journal.Whole {
		s.report.Damage = append(s.report.Damage, Damage{topic, path, "damaged journal: " + cost})
		if s.repairs {
			err = file.Replace(slices.Values(frames))
		}
	}
	return errors.Join(err, file.Close())
}

// count rehearses a start, to report what that would find, and miss.
func (s *surveyor) count() error {
	b, err := s.open(vfs.Overlay(s.fs))
	if err != nil {
		return err
	}
	for _, t := range b.Stats(broker.StatsFilter{}) {
		topic := Topic{
			Name: t.Name, Paused: t.Paused, Depth: t.Depth, Staged: t.Staged, Segments: t.Segments,
			Bytes: t.DiskBytes, FirstSeq: t.FirstSeq, LastSeq: t.LastSeq, Channels: []Channel{},
		}
		for _, c := range t.Channels {
			topic.Channels = append(topic.Channels, Channel{c.Name, c.Paused, c.Depth, c.Deferred})
		}
		s.report.Topics = append(s.report.Topics, topic)
	}
	errs := []error{b.Health(), b.Close()}
	missing := b.MissingFiles()
	slices.SortFunc(missing, func(x, y store.MissingFile) int { return strings.Compare(x.Path, y.Path) })
	for _, m := range missing {
		path, err := filepath.Rel(s.dir, m.Path)
		s.report.Damage = append(s.report.Damage, Damage{m.Topic, path, "missing: " + m.Cost})
		errs = append(errs, err)
	}
	if s.repairs && len(missing) > 0 {
		errs = append(errs, s.startAndStop())
	}
	return errors.Join(errs...)
}

// startAndStop opens the directory as a node would. That replays the
// write-ahead log, and accepts the loss of any file that is missing.
func (s *surveyor) startAndStop() error {
	n, err := s.open(s.fs)
	if err != nil {
		return err
	}
	return n.Close()
}

func (s *surveyor) open(fsys vfs.FS) (*node.Node, error) {
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Offline = fsys, s.dir, true
	return node.Open(o)
}
