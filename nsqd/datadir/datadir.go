// Package datadir works on the data directory of an nsqd that is not running.
//
// Invariants: every function holds the directory's lock while it works, so it
// fails with [ErrInUse] beside a daemon, and no daemon can start meanwhile.
// [Inspect] and [Verify] write nothing, nor does [Export] to another directory.
package datadir

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/edge/legacy"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// ErrInUse means that another process, such as an nsqd, holds the directory.
var ErrInUse = vfs.ErrLocked

// A Report describes a data directory as the next start would find it. Its topics
// count what adopted volumes and copies of replicated ones hold too.
type Report struct {
	Topics []Topic `json:"topics"` // sorted by name
	// Damage is empty for a sound directory. What a crash leaves is not damage.
	Damage []Damage `json:"damage"`
	// Copies names the replicated volumes of which the directory has a copy.
	Copies []string `json:"copies"`
	// Unrepaired is the damage that a salvage has left, which is that of copies.
	Unrepaired []Damage `json:"unrepaired,omitempty"`
	// Aside lists the files that keep bytes found damaged earlier.
	Aside []string `json:"aside"`
}

// A Topic describes one topic.
type Topic struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Depth counts the messages that no channel has been given yet.
	Depth int64 `json:"depth"`
	// Staged counts the publishes that await a commit.
	Staged   int   `json:"staged"`
	Segments int   `json:"segments"`
	Bytes    int64 `json:"bytes"`
	// FirstSeq and LastSeq are zero when the log is empty.
	FirstSeq uint64    `json:"first_seq"`
	LastSeq  uint64    `json:"last_seq"`
	Channels []Channel `json:"channels"` // sorted by name
}

// A Channel describes one channel. What was in flight counts in Depth.
type Channel struct {
	Name     string `json:"name"`
	Paused   bool   `json:"paused"`
	Depth    int64  `json:"depth"`
	Deferred int64  `json:"deferred"`
}

// Damage is one flaw in the files of a topic, or if Topic is empty of them all.
type Damage struct {
	Topic string `json:"topic"`
	// File is relative to the data directory, like the names in [Report.Aside].
	File string `json:"file"`
	// Problem says what is wrong and what it costs, for people to read.
	Problem string `json:"problem"`
}

// Inspect describes dir. It trusts the logs' indexes, so it is quick but can
// miss damaged messages.
func Inspect(ctx context.Context, dir string) (Report, error) {
	return locked(dir, func() (Report, error) { return survey(ctx, vfs.OS(), dir, inspect) })
}

// Verify is like [Inspect], but checks every byte of every log and journal.
// Damage is in the report; it is not an error.
func Verify(ctx context.Context, dir string) (Report, error) {
	return locked(dir, func() (Report, error) { return survey(ctx, vfs.OS(), dir, verify) })
}

// Salvage rewrites dir's damaged files without the damage, whose bytes it keeps
// aside. Sound messages keep their ids. The report lists the damage that is now
// gone. Salvage needs room for one segment, and may be run again if interrupted.
// Like a start, it leaves dir in today's format.
//
// It leaves copies of replicated volumes alone: one that looked sound without its
// damaged messages would take them from the others. A start mends it from those.
func Salvage(ctx context.Context, dir string) (Report, error) {
	return locked(dir, func() (Report, error) {
		if err := legacy.UpgradeFormat(vfs.OS(), dir); err != nil {
			return Report{}, err
		}
		return survey(ctx, vfs.OS(), dir, salvage)
	})
}

// ExportOptions configures [Export].
type ExportOptions struct {
	// To is an empty or new directory for NSQ's files. If To is "", they go
	// into the data directory itself, and Millrace's are set aside in it.
	To string
	// OwnVolumes leaves out the copies of replicated volumes that other nodes have
	// founded, so that a cluster's nodes do not each export the same messages.
	OwnVolumes bool
	// DryRun returns the result that an export would have, and writes nothing.
	DryRun bool
	// Progress, unless nil, is told now and then how many messages have been
	// read, and of how many.
	Progress func(done, total int64)
}

// Exported is the result of [Export].
type Exported struct {
	Topics   int   `json:"topics"`
	Channels int   `json:"channels"`
	Messages int64 `json:"messages"` // a message counts once for each queue that has it
	Bytes    int64 `json:"bytes"`
	// SetAside is where Millrace's files went, after an export in place.
	SetAside string `json:"set_aside,omitempty"`
	// Warnings say what NSQ's format could not hold, and what has become of each
	// replicated volume, for people to read.
	Warnings []string `json:"warnings"`
}

// Export writes every unfinished message in dir in the format of NSQ 1.3.0.
// Until it has succeeded, stock nsqd refuses to start on what it wrote, and
// Millrace's data is whole.
func Export(ctx context.Context, dir string, o ExportOptions) (Exported, error) {
	return locked(dir, func() (Exported, error) {
		export := func() (Exported, error) {
			done, err := legacy.Export(ctx, legacy.ExportOptions{FS: vfs.OS(), Dir: dir, To: o.To, OwnOnly: o.OwnVolumes, DryRun: o.DryRun, Progress: o.Progress})
			return Exported(done), err
		}
		if o.To == "" || o.DryRun {
			return export()
		}
		if err := vfs.OS().Mkdir(o.To); err != nil {
			return Exported{}, err
		}
		return locked(o.To, export)
	})
}

func locked[T any](dir string, work func() (T, error)) (result T, err error) {
	lock, err := vfs.Lock(dir)
	if err != nil {
		return result, fmt.Errorf("claim the directory: %w", err)
	}
	defer lock.Close()
	if err := legacy.CheckFormat(vfs.OS(), dir); err != nil {
		return result, err
	}
	return work()
}
