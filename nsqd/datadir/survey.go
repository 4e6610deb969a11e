package datadir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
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
	s := surveyor{m, fsys, dir, Report{Topics: []Topic{}, Damage: []Damage{}, Copies: []string{}, Aside: []string{}}}
	if _, err := fsys.List(filepath.Join(dir, node.TopicsDir)); errors.Is(err, fs.ErrNotExist) {
		return Report{}, fmt.Errorf("%s holds no Millrace data: it has no directory %q", dir, node.TopicsDir)
	}
	adopted, err := node.AdoptedIDs(fsys, dir)
	if err != nil {
		return Report{}, err
	}
	stores := []string{node.TopicsDir}
	for _, id := range adopted {
		stores = append(stores, filepath.Join(node.AdoptedDir, id, node.TopicsDir))
	}
	if m.repairs && slices.ContainsFunc(stores, func(path string) bool { return s.exists(filepath.Join(path, volume.WALName)) }) {
		return s.replayAndRepair(ctx)
	}
	for _, path := range stores {
		if err := s.checkStore(ctx, path); err != nil {
			return Report{}, err
		}
	}
	copies, err := s.count()
	for _, c := range copies {
		if err == nil {
			err = s.checkCopy(ctx, c)
		}
	}
	if err != nil {
		return Report{}, err
	}
	return s.report, nil
}

// exists, like the methods below, takes a directory's path within the data directory.
func (s *surveyor) exists(path string) bool {
	_, err := s.fs.List(filepath.Join(s.dir, path))
	return !errors.Is(err, fs.ErrNotExist)
}

// checkStore checks a folder of topics, if that is there.
func (s *surveyor) checkStore(ctx context.Context, path string) error {
	entries, err := s.fs.List(filepath.Join(s.dir, path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if topic, ok := store.TopicOfDir(entry); ok {
			if err := s.checkTopic(topic, filepath.Join(path, entry)); err != nil {
				return fmt.Errorf("topic %s: %w", topic, err)
			}
		} else if err := s.checkShared(filepath.Join(path, entry)); err != nil {
			return err
		}
	}
	return nil
}

// checkCopy checks a copy of a replicated volume, and never repairs it.
func (s *surveyor) checkCopy(ctx context.Context, c replica.Stored) error {
	reader := surveyor{method: s.method, fs: s.fs, dir: s.dir}
	if s.repairs {
		reader.method = verify
	}
	err := errors.Join(reader.checkStore(ctx, filepath.Join(c.Dir(), replica.StoreDir)), reader.checkJournal("", filepath.Join(c.Dir(), replica.StateName)))
	if log := filepath.Join(c.Dir(), replica.LogDir); err == nil && s.exists(log) {
		err = reader.checkLog("", log)
	}
	found := reader.report.Damage
	if c.Flaw != "" || len(found) > 0 {
		found = append(found, Damage{"", c.Dir(), cmp.Or(c.Flaw, "it is damaged") + ": nsqd mends this copy from the volume's others, which may have all that it lacks"})
	}
	if s.repairs {
		s.report.Unrepaired = append(s.report.Unrepaired, found...)
	} else {
		s.report.Damage = append(s.report.Damage, found...)
	}
	s.report.Copies, s.report.Aside = append(s.report.Copies, string(c.ID)), append(s.report.Aside, reader.report.Aside...)
	if err != nil {
		return fmt.Errorf("volume %s: %w", c.ID, err)
	}
	return nil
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
	after.Damage = slices.DeleteFunc(before.Damage, func(d Damage) bool { return strings.HasPrefix(d.File, replica.VolumesDir) })
	return after, err
}

// checkShared checks an entry of the topics' folder that belongs to no one topic.
func (s *surveyor) checkShared(path string) error {
	switch filepath.Base(path) {
	case volume.WALName:
		return s.checkLog("", path)
	case store.CatalogName:
		return s.checkJournal("", path)
	}
	return nil
}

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
	if filepath.Base(path) == replica.StateName {
		return journal.Replica, "the copy can vote no more"
	}
	if filepath.Base(path) == store.CancelsName {
		return journal.Topic, store.CostOfLosingCancels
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

// count rehearses a start, to report what that would find, and miss. It returns
// the copies of replicated volumes.
func (s *surveyor) count() ([]replica.Stored, error) {
	b, copies, err := node.Rehearse(s.fs, s.dir, func(replica.Stored) bool { return true })
	if err != nil {
		return nil, err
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
	missing := b.MissingFiles()
	errs := []error{b.Health(), b.Close()}
	slices.SortFunc(missing, func(x, y store.MissingFile) int { return strings.Compare(x.Path, y.Path) })
	for _, m := range missing {
		path, err := filepath.Rel(s.dir, m.Path)
		s.report.Damage = append(s.report.Damage, Damage{m.Topic, path, "missing: " + m.Cost})
		errs = append(errs, err)
	}
	if s.repairs && len(missing) > 0 {
		errs = append(errs, s.startAndStop())
	}
	return copies, errors.Join(errs...)
}

// startAndStop opens the directory as a node would. That replays the
// write-ahead log, and accepts the loss of any file that is missing.
func (s *surveyor) startAndStop() error {
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Offline = s.fs, s.dir, true
	n, err := node.Open(o)
	if err != nil {
		return err
	}
	return n.Close()
}
