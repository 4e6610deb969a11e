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

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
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
	entries, err := fsys.List(filepath.Join(dir, broker.TopicsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return Report{}, fmt.Errorf("%s holds no Millrace data: it has no directory %q", dir, broker.TopicsDir)
	} else if err != nil {
		return Report{}, err
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		if topic, ok := broker.TopicOfDir(entry); ok {
			if err := s.checkTopic(topic, filepath.Join(broker.TopicsDir, entry)); err != nil {
				return Report{}, fmt.Errorf("topic %s: %w", topic, err)
			}
		}
	}
	if err := s.count(); err != nil {
		return Report{}, err
	}
	return s.report, nil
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
	if _, ok := broker.ChannelOfFile(filepath.Base(path)); ok {
		return journal.Channel, "finished messages may be delivered again"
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
	if condition == journal.Unreadable {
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
	o := broker.DefaultOptions()
	o.FS, o.Dir, o.Offline = vfs.Overlay(s.fs), s.dir, true
	b, err := broker.Open(o)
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
	slices.SortFunc(missing, func(x, y broker.MissingFile) int { return strings.Compare(x.Path, y.Path) })
	for _, m := range missing {
		s.report.Damage = append(s.report.Damage, Damage{m.Topic, m.Path, "missing: " + m.Cost})
		if s.repairs {
			errs = append(errs, s.acceptLoss(m))
		}
	}
	return errors.Join(errs...)
}

// acceptLoss puts an empty journal in the place of a missing one. For any other
// file it removes the topic's marker, which the next start makes afresh.
func (s *surveyor) acceptLoss(m broker.MissingFile) error {
	if !strings.HasSuffix(m.Path, ".journal") {
		if err := s.fs.Remove(filepath.Join(s.dir, broker.MarkerPath(m.Topic))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return s.fs.SyncDir(filepath.Join(s.dir, broker.TopicsDir))
	}
	kind, _ := journalKind(m.Path)
	file := journal.New(s.fs, filepath.Join(s.dir, m.Path), kind)
	return errors.Join(file.Replace(slices.Values([][]byte(nil))), file.Close())
}
