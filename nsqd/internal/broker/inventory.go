package broker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
)

// A start must be able to tell a file that is missing from one that never was.
// So a topic's state lists its channels and the ledger's files, and an empty
// marker beside the topic's directory says that this list counts. Each is
// written only after what it names is durable, and unwritten before that is
// deleted: a crash can hide a loss for a moment, but never feigns one.

// An inventory lists what a topic's directory must hold beside its log.
type inventory struct {
	Channels []string `json:"channels,omitempty"`
	Files    []string `json:"files,omitempty"`
}

func (v inventory) equal(w inventory) bool {
	return slices.Equal(v.Channels, w.Channels) && slices.Equal(v.Files, w.Files)
}

// A MissingFile is one that a start should have found.
type MissingFile struct {
	Topic string
	// Path is relative to the data directory.
	Path string
	// Cost says what has been lost with it, for people to read.
	Cost string
}

// missing returns what a topic's directory lacks, with paths relative to it.
// It has the files given, which are nil if it is gone itself. Marked says that
// the topic has a marker, and sameLog that its state belongs to its log.
func (v inventory) missing(files []string, marked, sameLog bool) (missing []MissingFile) {
	switch {
	case !marked:
		return nil
	case len(files) == 0:
		return []MissingFile{{Cost: "the topic's messages and channels are lost"}}
	case !slices.Contains(files, topicStateName):
		return []MissingFile{{Path: topicStateName, Cost: "the topic is unpaused, and emptied messages may be back"}}
	case !sameLog:
		missing = append(missing, MissingFile{Path: "log.meta", Cost: "the whole log is gone, and the topic's messages with it"})
	}
	has := make(map[string]bool, len(files))
	for _, file := range files {
		has[file] = true
	}
	for _, name := range v.Channels {
		if file := channelFiles.file(name); !has[file] {
			missing = append(missing, MissingFile{Path: file, Cost: "the channel restarts at the oldest message"})
		}
	}
	for _, file := range v.Files {
		if !has[file] {
			missing = append(missing, MissingFile{Path: file, Cost: ledgerCosts[file]})
		}
	}
	return missing
}

var ledgerCosts = map[string]string{
	ledger.JournalName: "repeats of publishes whose segments are gone may be stored again",
	ledger.StagedName:  "messages that awaited a commit are lost",
}

// MissingFiles returns the files that Open should have found, and did not.
func (b *Broker) MissingFiles() []MissingFile {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.Clone(b.missing)
}

func (b *Broker) reportMissing(topic string, missing []MissingFile) {
	for _, m := range missing {
		m.Topic, m.Path = topic, filepath.Join(TopicsDir, topicDirs.file(topic), m.Path)
		b.logger.Error("a file is missing: "+m.Cost, "topic", topic, "file", filepath.Join(b.opts.Dir, m.Path))
		b.mu.Lock()
		b.missing = append(b.missing, m)
		b.mu.Unlock()
	}
}

// MarkerPath returns the path of a topic's marker in the data directory. Without
// it, a start notices no loss of the topic's journals.
func MarkerPath(topic string) string { return filepath.Join(TopicsDir, markerFiles.file(topic)) }

func (b *Broker) markerPath(topic string) string { return filepath.Join(b.opts.Dir, MarkerPath(topic)) }

// removeMarker is durable, and works on a full disk.
func (b *Broker) removeMarker(topic string) error {
	if err := b.fs.Remove(b.markerPath(topic)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return b.fs.SyncDir(b.dir) // also if it was gone: an earlier sync may have failed
}

// inventory lists what the topic has on disk now. The caller holds admin.
func (t *Topic) inventory() inventory {
	v := inventory{Files: t.ledger.Files()}
	for _, c := range t.channels {
		if !c.ephemeral {
			v.Channels = append(v.Channels, c.name)
		}
	}
	return v
}

// unlistChannels runs once channels have left the topic, and before their
// journals go. It saves the state if a start could not work that out. Otherwise,
// or if the save fails, it voids the saved inventory until the next sweep: that
// takes no room, and no time for each other channel. The caller holds admin.
func (t *Topic) unlistChannels() (saved bool, err error) {
	t.mu.Lock()
	mustSave := t.stateStale || t.paused() || !slices.ContainsFunc(t.channels, func(c *Channel) bool { return !c.ephemeral })
	t.mu.Unlock()
	if mustSave && t.saveState() == nil {
		return true, nil
	}
	t.marked = false
	return false, t.broker.removeMarker(t.name)
}

// saveInventory brings the saved inventory up to date, and makes the topic's
// marker. The caller holds admin.
func (t *Topic) saveInventory() error {
	if t.ephemeral || t.marked && t.inventory().equal(t.state.inventory) {
		return nil
	}
	if err := t.broker.inSyncSlot(t.saveState); err != nil || t.marked {
		return err
	}
	marker, err := t.fs.Open(t.broker.markerPath(t.name), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	t.marked = true
	return marker.Close()
}
