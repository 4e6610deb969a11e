package broker

import (
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
)

const (
	// saveDelay leaves half of the promised 100 ms for the write itself.
	saveDelay = 50 * time.Millisecond
	// An emptied queue's journal is rewritten if it is larger than this.
	idleJournalBytes = 64 << 10
)

// A journalHead is the first frame of a channel's journal; the queue's follow.
type journalHead struct {
	// Log is the id base of the log that the sequences belong to.
	Log  uint64   `json:"log"`
	Bind []string `json:"bind,omitempty"`
	// Held means that nothing past the cursor has been taken in under Bind.
	Held bool `json:"held,omitempty"`
}

// loadChannel restores a channel from its journal. What the journal does not
// say is taken in from the log again, so damage repeats messages.
func (t *Topic) loadChannel(name string) (*Channel, error) {
	c := t.newChannel(name)
	var (
		head   *journalHead
		loader queue.Loader
	)
	file, condition, err := journal.Open(t.fs, c.journalPath(), journal.Channel, func(frame []byte) error {
		if head == nil {
			return json.Unmarshal(frame, &head)
		}
		return loader.Apply(frame)
	})
	if err != nil {
		return nil, err
	}
	c.journal = file
	q := loader.Queue()
	switch {
	case condition == journal.Unreadable || head == nil:
		t.logger.Error("the channel's journal is damaged: it restarts at the oldest message", "channel", name, "file", c.journalPath())
		c.startOver(t.channelPolicy(name).Bind)
	case head.Log != t.idBase || q.Cursor() > t.log.Next():
		t.logger.Error("the channel's journal belongs to a log that is gone: it restarts at the oldest message", "channel", name)
		c.startOver(head.Bind)
		c.queue.SetPaused(q.Paused())
	default:
		if condition == journal.Truncated {
			t.logger.Error("the channel's journal is damaged: finished messages may be delivered again", "channel", name, "file", c.journalPath())
		}
		c.adopt(q, head.Bind)
		c.hold.intake = head.Held
		c.dropMissing()
	}
	c.rewrite = c.rewrite || condition != journal.Whole
	return c, nil
}

// startOver puts a channel whose progress is lost at the oldest message.
func (c *Channel) startOver(bind []string) {
	c.adopt(queue.New(c.topic.log.First()), bind)
	c.rewrite, c.hold.intake = true, c.topic.waiting && len(bind) > 0
}

// dropMissing forgets the messages that the log no longer holds. Unless the log
// has found damage, they were unsynced when the power went, or already finished.
func (c *Channel) dropMissing() {
	next, cursor, lost := c.queue.Floor(), c.queue.Cursor(), 0
	for first, end := range c.topic.log.Ranges(next, cursor) {
		lost += c.queue.Drop(next, first)
		next = end
	}
	c.queue.Drop(next, cursor)
	if lost > 0 && c.topic.log.Damaged() > 0 {
		c.damaged += uint64(lost)
		c.topic.logger.Error("unfinished messages are missing from the log", "channel", c.name, "count", lost)
	}
}

// save writes what has changed to the operating system.
func (c *Channel) save() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if c.journalClosed {
		return ErrClosed
	}
	delta, snapshot := c.changes()
	if delta == nil && snapshot == nil {
		return nil
	}
	c.topic.sweepJob.within(sweepDelay)
	var err error
	switch {
	case c.journal == nil:
	case snapshot != nil:
		err = c.journal.Replace(snapshot)
	default:
		err = c.journal.Append(delta)
		c.syncJob.within(c.topic.broker.syncDelay())
	}
	if err != nil {
		c.saveJob.within(retryDelay)
		return fmt.Errorf("save channel %s of topic %s: %w", c.name, c.topic.name, err)
	}
	return nil
}

// changes returns what the journal lacks: a delta, a snapshot or neither.
func (c *Channel) changes() (delta []byte, snapshot iter.Seq[[]byte]) {
	replace := c.journal != nil && c.journal.NeedsReplace()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.journal != nil && (replace || c.rewrite):
		head, _ := json.Marshal(journalHead{c.topic.idBase, c.bind, c.hold.intake}) // numbers and strings always encode
		frames := c.queue.Snapshot()
		snapshot = func(yield func([]byte) bool) {
			if yield(head) {
				frames(yield)
			}
		}
	case c.stale || c.queue.Dirty():
		delta = c.queue.AppendDelta(nil)
	}
	c.stale, c.rewrite = false, false
	return delta, snapshot
}

// persist makes the channel's state, as it is now, durable.
func (c *Channel) persist() error {
	if err := c.save(); err != nil || c.journal == nil {
		return err
	}
	err := c.journal.Sync()
	if err == nil {
		return nil
	}
	c.saving.Lock()
	defer c.saving.Unlock()
	if c.journalClosed {
		return ErrClosed
	}
	c.saveJob.within(retryDelay)
	return fmt.Errorf("sync channel %s of topic %s: %w", c.name, c.topic.name, err)
}

func (c *Channel) syncInBackground() error {
	if c.journal.Size() > idleJournalBytes {
		c.mu.Lock()
		c.rewrite = c.rewrite || c.queue.Counts() == queue.Counts{}
		c.mu.Unlock()
	}
	return c.topic.broker.inSyncSlot(c.persist)
}

func (c *Channel) closeJournal() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	c.journalClosed = true
	if c.journal == nil {
		return nil
	}
	return c.journal.Close()
}
