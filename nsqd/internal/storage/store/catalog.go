package store

import (
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/protocol"
)

// A catalog lists the files that each topic must have, so that a start can tell
// one that is missing from one that never was. A file is added once it is
// durable, and removed before it is deleted. Files that it lacks are used all
// the same, so an addition need not be synced, and may fail.
//
// A frame of its journal is a sign, a topic, and files, with spaces between.
type catalog struct {
	mu      sync.Mutex
	journal *journal.File
	files   map[string][]string // by topic; sorted
}

const (
	signAdd    = "+"
	signRemove = "-" // without files, it removes the topic
)

func (c *catalog) open(fsys vfs.FS, path string, logger *slog.Logger) error {
	c.files = make(map[string][]string)
	file, condition, err := journal.Open(fsys, path, journal.Topic, func(frame []byte) error {
		words := strings.Fields(string(frame))
		if len(words) < 2 || !protocol.ValidName(words[1]) {
			return errors.New("malformed catalog frame")
		}
		c.changeLocked(words[0], words[1], words[2:])
		return nil
	})
	if condition == journal.Truncated || condition == journal.Unreadable {
		clear(c.files) // a removal may be among what is lost
		if err == nil {
			logger.Error("the catalog is damaged, and is made anew from the files that are there", "file", path)
		}
	}
	c.journal = file
	return err
}

// changeLocked reports whether there was anything to change.
func (c *catalog) changeLocked(sign, topic string, files []string) (changed bool) {
	listed, known := c.files[topic]
	if sign == signRemove && len(files) == 0 {
		delete(c.files, topic)
		return known
	}
	for _, file := range files {
		switch i, has := slices.BinarySearch(listed, file); {
		case sign == signAdd && !has:
			listed, changed = slices.Insert(listed, i, file), true
		case sign == signRemove && has:
			listed, changed = slices.Delete(listed, i, i+1), true
		}
	}
	if changed {
		c.files[topic] = listed
	}
	return changed
}

func (c *catalog) topics() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.files))
}

func (c *catalog) filesOf(topic string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.files[topic])
}

func (c *catalog) hasAll(topic string, files []string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !slices.ContainsFunc(files, func(file string) bool {
		_, has := slices.BinarySearch(c.files[topic], file)
		return !has
	})
}

func (c *catalog) add(topic string, files ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changeLocked(signAdd, topic, files) {
		_ = c.writeLocked(signAdd, topic, files) // the next write makes up for it
	}
}

// remove durably unlists files, or without any the topic. It works on a full
// disk, by giving up the journal until there is room for a new one.
func (c *catalog) remove(topic string, files ...string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A process that was killed may have written this very removal, unsynced.
	if !c.changeLocked(signRemove, topic, files) && !c.journal.NeedsReplace() && c.journal.Sync() == nil {
		return nil
	}
	if len(c.files) > 0 && c.writeLocked(signRemove, topic, files) == nil && c.journal.Sync() == nil {
		return nil
	}
	return c.journal.Remove()
}

func (c *catalog) writeLocked(sign, topic string, files []string) error {
	if c.journal.NeedsReplace() {
		return c.replaceLocked()
	}
	return c.journal.Append(catalogFrame(sign, topic, files))
}

func (c *catalog) replaceLocked() error {
	return c.journal.Replace(func(yield func([]byte) bool) {
		for _, topic := range slices.Sorted(maps.Keys(c.files)) {
			if !yield(catalogFrame(signAdd, topic, c.files[topic])) {
				return
			}
		}
	})
}

func catalogFrame(sign, topic string, files []string) []byte {
	return []byte(sign + " " + topic + " " + strings.Join(files, " "))
}

func (c *catalog) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.journal == nil {
		return nil
	}
	if c.journal.NeedsReplace() && len(c.files) > 0 {
		_ = c.replaceLocked() // else the next start does
	}
	return c.journal.Close()
}

// A MissingFile is one that a start should have found.
type MissingFile struct {
	Topic, Path string
	// Cost says what has been lost with it, for people to read.
	Cost string
}

// MissingFiles returns the files that Open should have found, and did not.
func (s *Store) MissingFiles() []MissingFile {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.missing)
}

// reportMissing returns what the catalog names and a topic's directory, which
// has the sorted files given, lacks.
func (s *Store) reportMissing(topic string, files []string) (lost []string) {
	report := func(file, cost string) {
		s.noteDamage()
		path := filepath.Join(s.topicDir(topic), file)
		s.cfg.Logger.Error("a file is missing: "+cost, "topic", topic, "file", path)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.missing = append(s.missing, MissingFile{topic, path, cost})
	}
	lost = slices.DeleteFunc(s.catalog.filesOf(topic), func(file string) bool {
		_, found := slices.BinarySearch(files, file)
		return found
	})
	if len(files) == 0 && len(lost) > 0 {
		report("", "the topic's messages and channels are lost")
		return lost
	}
	for _, file := range lost {
		report(file, costOfLosing(file))
	}
	return lost
}

func costOfLosing(file string) string {
	switch file {
	case diskqueue.MetaName:
		return "any of the topic's messages that are gone with it can't be named"
	case stateName:
		return "the topic is unpaused, and emptied messages may be back"
	case CancelsName:
		return CostOfLosingCancels
	case ledger.JournalName:
		return "repeats of publishes whose segments are gone may be stored again"
	case ledger.StagedName:
		return "messages that awaited a commit are lost"
	}
	return "the channel restarts at the oldest message"
}
