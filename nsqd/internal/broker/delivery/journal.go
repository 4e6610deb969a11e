package delivery

import (
	"encoding/json"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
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
	// Log is the identity of the log that the sequences belong to.
	Log uint64 `json:"log"`
	Filter
}

// A Journal turns a channel's progress into ops.
type Journal struct {
	channel *Channel
	job     job.Job
	kept    bool // neither the channel nor its topic is ephemeral

	// saving orders the ops, and guards ended and frozen.
	saving        job.Mutex
	ended, frozen bool

	// The channel's mu guards these.
	stale   bool // the intake has done what a start should not have to repeat
	rewrite bool // a snapshot is needed
}

func (j *Journal) init(c *Channel) {
	j.channel, j.kept = c, !c.ephemeral && !c.source.Lane.Topic().Ephemeral()
	j.job.Init(c.source.Jobs, j.Save)
}

// Load restores a channel from its journal. What the journal does not say is
// taken in from the log again, so damage repeats messages. If even the filter
// is lost, the channel gets the one that fallback returns.
func Load(source *Source, name string, fallback func() Filter) (*Channel, error) {
	var (
		t      = source.Lane.Topic()
		head   *journalHead
		loader queue.Loader
	)
	condition, err := t.ReadJournal(name, func(frame []byte) error {
		if head == nil {
			return json.Unmarshal(frame, &head)
		}
		return loader.Apply(frame)
	})
	if err != nil {
		return nil, err
	}
	complain := func(problem string) { source.Logger.Error(problem, "channel", name, "file", t.JournalPath(name)) }
	var c *Channel
	switch q := loader.Queue(); {
	case condition == journal.Unreadable || head == nil:
		if condition != journal.Absent { // which the store has reported
			complain("the channel's journal is damaged: it restarts at the oldest message")
		}
		c = New(source, name, source.Log.First(), fallback())
	case head.Log != t.Log().IDBase() || q.Cursor() > t.Log().Next():
		complain("the channel's journal belongs to a log that is gone: it restarts at the oldest message")
		c = New(source, name, source.Log.First(), head.Filter)
		c.queue.SetPaused(q.Paused())
	default:
		if condition == journal.Truncated {
			complain("the channel's journal is damaged: finished messages may be delivered again")
		}
		c = New(source, name, 0, head.Filter)
		c.queue, c.Journal.rewrite = q, condition != journal.Whole
		for first, end := range t.CancelledIn(q.Floor(), q.Cursor()) {
			q.Drop(first, end)
		}
		c.dropMissing()
		return c, nil
	}
	c.Journal.rewrite = true
	return c, nil
}

// dropMissing forgets the messages that the log no longer holds. Unless the log
// has found damage, they were unsynced when the power went, or already finished.
func (c *Channel) dropMissing() {
	log := c.source.Lane.Topic().Log()
	next, cursor, lost := c.queue.Floor(), c.queue.Cursor(), 0
	for first, end := range log.Ranges(next, cursor) {
		lost += c.queue.Drop(next, first)
		next = end
	}
	c.queue.Drop(next, cursor)
	if lost > 0 && log.Damaged() > 0 {
		c.counts.damaged += uint64(lost)
		c.source.Logger.Error("unfinished messages are missing from the log", "channel", c.name, "count", lost)
	}
}

func (j *Journal) behindLocked() bool { return j.stale || j.rewrite || j.channel.queue.Dirty() }

// Save makes the channel's state, as it is now, survive the end of the process.
func (j *Journal) Save() error {
	j.saving.Lock()
	defer j.saving.Unlock()
	return j.saveLocked()
}

// Freeze is Save, after which that fails until Thaw.
func (j *Journal) Freeze() error {
	j.saving.Lock()
	defer j.saving.Unlock()
	err := j.saveLocked()
	j.frozen = j.kept
	return err
}

// Thaw undoes Freeze.
func (j *Journal) Thaw() {
	j.saving.Lock()
	defer j.saving.Unlock()
	j.frozen = false
	j.job.Within(0)
}

func (j *Journal) saveLocked() error {
	if j.ended {
		return broker.ErrClosed
	} else if j.frozen {
		return broker.ErrFrozen
	}
	c := j.channel
	o := j.nextOp()
	if o == nil {
		return nil
	}
	c.source.Sweep.Within(c.source.SweepDelay)
	if !j.kept {
		return nil
	}
	if err := c.source.Lane.Apply(o); err != nil {
		j.retry()
		return c.describe(err)
	}
	return nil
}

// Repair saves a snapshot if the journal has failed in the background.
func (j *Journal) Repair() error {
	if _, sound := j.channel.source.Lane.Topic().JournalEnd(j.channel.name); sound || !j.kept {
		return nil
	}
	return j.Save()
}

func (j *Journal) retry() {
	j.channel.mu.Lock()
	defer j.channel.mu.Unlock()
	j.rewrite = true
	j.job.Within(job.RetryDelay)
}

// nextOp returns what the journal lacks: a snapshot, progress or nil.
func (j *Journal) nextOp() op.Op {
	c := j.channel
	t := c.source.Lane.Topic()
	offset, sound := t.JournalEnd(c.name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if sound = sound || !j.kept; sound && !j.behindLocked() {
		return nil
	}
	rewrite := j.rewrite || !sound || offset > idleJournalBytes && c.queue.Counts() == queue.Counts{}
	if j.stale, j.rewrite = false, false; !rewrite || !j.kept {
		return op.Progress{Channel: c.name, Offset: offset, Frame: c.queue.AppendDelta(nil)}
	}
	head, _ := json.Marshal(journalHead{t.Log().IDBase(), c.Intake.Filter()}) // numbers and strings always encode
	frames := c.queue.Snapshot()
	return op.Snapshot{Channel: c.name, Frames: func(yield func([]byte) bool) {
		if yield(head) {
			frames(yield)
		}
	}}
}

// Sync makes the channel's state, as it is now, durable.
func (j *Journal) Sync() error {
	if err := j.Save(); err != nil || !j.kept {
		return err
	}
	if err := j.channel.source.Lane.SyncJournal(j.channel.name); err != nil {
		j.retry()
		return j.channel.describe(err)
	}
	return nil
}

// Delete ends the channel's life on disk, and reports whether it has. That may
// be so in spite of an error.
func (j *Journal) Delete() (deleted bool, err error) {
	j.saving.Lock()
	defer j.saving.Unlock()
	c := j.channel
	if j.kept {
		err = c.source.Lane.Apply(op.DeleteChannel{Channel: c.name})
	}
	if j.ended = !j.kept || !c.source.Lane.Topic().HasChannel(c.name); !j.ended {
		j.retry()
	}
	return j.ended, err
}

// End returns once the journal makes no more ops.
func (j *Journal) End() {
	j.saving.Lock()
	defer j.saving.Unlock()
	j.ended = true
}
