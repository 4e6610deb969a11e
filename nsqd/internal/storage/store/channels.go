package store

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
)

// channels holds the journals of a topic's channels.
type channels struct {
	mu       sync.Mutex
	journals map[string]*journal.File // nil until it has been read
	unsynced map[string]bool
	closed   bool
}

// put lists a channel. It closes the journal that the channel had, and this one
// too if the topic is closed.
func (c *channels) put(name string, file *journal.File) {
	c.mu.Lock()
	if c.journals == nil {
		c.journals = make(map[string]*journal.File)
	}
	obsolete := c.journals[name]
	if c.journals[name] = file; c.closed {
		obsolete = file
	}
	c.mu.Unlock()
	if obsolete != nil {
		_ = obsolete.Close() // if this loses frames, messages are repeated
	}
}

func (c *channels) get(name string) (file *journal.File, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	file, exists = c.journals[name]
	return file, exists
}

func (c *channels) remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.journals, name)
	delete(c.unsynced, name)
}

func (c *channels) len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.journals)
}

func (c *channels) markUnsynced(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsynced == nil {
		c.unsynced = make(map[string]bool)
	}
	c.unsynced[name] = true
}

func (c *channels) takeUnsynced() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	names := slices.Sorted(maps.Keys(c.unsynced))
	c.unsynced = nil
	return names
}

func (c *channels) close() (err error) {
	c.mu.Lock()
	files := slices.Collect(maps.Values(c.journals))
	c.closed = true
	c.mu.Unlock()
	for _, file := range files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// Channels returns the names of the channels that have a journal, or should
// have one, sorted.
func (t *Topic) Channels() []string {
	t.channels.mu.Lock()
	defer t.channels.mu.Unlock()
	return slices.Sorted(maps.Keys(t.channels.journals))
}

// JournalPath returns the file of a channel's journal.
func (t *Topic) JournalPath(channel string) string {
	return filepath.Join(t.dir, channelFiles.file(channel))
}

// ReadJournal gives the frames of one of [Topic.Channels] to replay, as
// [journal.Open] does.
func (t *Topic) ReadJournal(channel string, replay func(frame []byte) error) (journal.Condition, error) {
	file, condition, err := journal.Open(t.fs, t.JournalPath(channel), journal.Channel, replay)
	if err == nil && condition != journal.Whole {
		t.store.noteDamage()
	}
	if err == nil {
		t.channels.put(channel, file)
		t.channels.markUnsynced(channel) // a process that was killed may have left it so
	}
	return condition, err
}

// JournalEnd returns the offset for the next [op.Progress] of a channel, or
// false if its journal needs an [op.Snapshot] instead.
func (t *Topic) JournalEnd(channel string) (offset int64, ok bool) {
	file, _ := t.channels.get(channel)
	if file == nil {
		return 0, false
	}
	return file.Size(), !file.NeedsReplace()
}

// groundCursors runs before a channel's cursor is written. It syncs the log's
// identity, without which the cursor means nothing, and any unsaved state: a
// start releases all below the cursor, and must know which of that was emptied.
func (t *Topic) groundCursors() error {
	if t.stateIsStale(true) {
		return t.saveState()
	}
	return t.syncIdentity()
}

func (t *Topic) replaceJournal(o op.Snapshot) error {
	if err := t.groundCursors(); err != nil {
		return err
	}
	file, _ := t.channels.get(o.Channel)
	if file == nil {
		file = journal.New(t.fs, t.JournalPath(o.Channel), journal.Channel)
		t.channels.put(o.Channel, file)
	}
	if err := file.Replace(o.Frames); err != nil {
		return err
	}
	t.store.catalog.add(t.name, channelFiles.file(o.Channel))
	return nil
}

func (t *Topic) appendToJournal(o op.Progress) error {
	if err := t.groundCursors(); err != nil {
		return err
	}
	file, exists := t.channels.get(o.Channel)
	if exists && file == nil {
		if _, err := t.ReadJournal(o.Channel, func([]byte) error { return nil }); err != nil {
			return err
		}
		file, _ = t.channels.get(o.Channel)
	}
	if file == nil || file.Size() != o.Offset {
		return fmt.Errorf("%w: the journal of channel %s does not end at byte %d", ErrSuperseded, o.Channel, o.Offset)
	}
	defer t.channels.markUnsynced(o.Channel)
	return file.Append(o.Frame)
}

// deleteChannel saves the release mark, which the channel's cursor may be the
// only record of, before the journal goes. If there is no room for that, the
// journal's going makes some.
func (t *Topic) deleteChannel(name string) error {
	file, exists := t.channels.get(name)
	if !exists {
		return nil
	}
	if file == nil {
		file = journal.New(t.fs, t.JournalPath(name), journal.Channel)
	}
	t.syncing.Lock() // or a sync could put the file in the catalog again
	defer t.syncing.Unlock()
	saved := !t.stateIsStale(false) || t.saveState() == nil
	if err := t.store.catalog.remove(t.name, channelFiles.file(name)); err != nil {
		return err
	}
	if err := file.Remove(); err != nil {
		return err
	}
	t.channels.remove(name)
	if saved {
		return nil
	}
	return t.saveState()
}

// HasChannel reports whether a channel is among [Topic.Channels].
func (t *Topic) HasChannel(name string) bool {
	_, exists := t.channels.get(name)
	return exists
}

// SyncJournal makes a channel's journal durable.
func (t *Topic) SyncJournal(channel string) error { return t.check(t.syncJournal(channel)) }

func (t *Topic) syncJournal(channel string) error {
	file, _ := t.channels.get(channel)
	if file == nil {
		return nil
	}
	if err := file.Sync(); err != nil {
		t.channels.markUnsynced(channel)
		return err
	}
	return nil
}

// syncJournals makes every channel's journal durable. It must not overlap with
// itself, or one call could return before what the other has taken on is done.
func (t *Topic) syncJournals() error {
	return job.Each(t.store.cfg.Jobs, t.channels.takeUnsynced(), func(channel string) error {
		err := t.syncJournal(channel)
		if file, _ := t.channels.get(channel); err == nil && file != nil && file.Size() > 0 {
			t.store.catalog.add(t.name, channelFiles.file(channel))
		}
		return err
	})
}
