package node

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// failureLogEvery spaces the log lines of a lasting fault.
const failureLogEvery = 10 * time.Second

// health hears of the failures that say something about the node.
type health struct {
	disk      *disk.Disk
	reclaimer *topic.Reclaimer
	clock     *job.Clock
	logger    *slog.Logger
	loggedAt  atomic.Int64
}

func (h *health) init(d *disk.Disk, r *topic.Reclaimer, clock *job.Clock, logger *slog.Logger) {
	h.disk, h.reclaimer, h.clock, h.logger = d, r, clock, logger
}

// report logs a refusal too, but that leaves the node healthy.
func (h *health) report(err error) {
	if errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrNoLeader) || errors.Is(err, broker.ErrFrozen) {
		return
	}
	if !errors.Is(err, broker.ErrTopicFull) && !errors.Is(err, broker.ErrLimit) && !errors.Is(err, move.ErrLoop) {
		h.disk.RecordFailure(err)
	}
	if vfs.OutOfSpace(err) {
		h.reclaimer.Soon()
	}
	if last, now := h.loggedAt.Load(), h.clock.Now(); now >= job.Later(last, failureLogEvery) && h.loggedAt.CompareAndSwap(last, now) {
		h.logger.Error("work on the data directory failed, and will be tried again", "error", err)
	}
}

// Health returns what is wrong with the node's disk, or nil. Asking changes nothing.
func (n *Node) Health() error {
	if err := n.health.reclaimer.Check(); err != nil {
		return err
	}
	return n.health.disk.Failure()
}

// Ready returns why the node does not take publishes, or nil.
func (n *Node) Ready() error {
	if n.draining.Load() {
		return errors.Join(broker.ErrDraining, n.Health())
	}
	return n.Health()
}

// FullTables names the node's tables that have no room: "dedup" and "transactions".
func (n *Node) FullTables() (names []string) {
	ids, tokens := n.budget.Full(n.jobs.Wall())
	if ids {
		names = append(names, "dedup")
	}
	if tokens {
		names = append(names, "transactions")
	}
	return names
}

// FreeBytes returns the free space on the data directory's volume, or -1 if
// the volume states no size.
func (n *Node) FreeBytes() (int64, error) {
	free, err := n.health.disk.Free()
	if free == vfs.Unlimited {
		free = -1
	}
	return free, err
}
