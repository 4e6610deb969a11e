package replica

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/pkg/ctxtime"
)

// scrubBytesPerSecond is how fast a scrub reads.
const scrubBytesPerSecond = 8 << 20

// scrub reads the whole store now and then. A follower would never find its
// damage otherwise, until it was the last copy.
func (c *volumeCopy) scrub() error {
	every := c.host.cfg.ScrubEvery
	// The first comes early, or a node that restarts daily would have none.
	for wait := every/48 + rand.N(every/48+1); ctxtime.Sleep(c.ctx, wait); wait = every {
		if c.mender.busy() {
			continue
		}
		if err := c.readAll(time.Second / (scrubBytesPerSecond >> 10)); err != nil && c.ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// readAll reads every message and journal, and rests for each KiB. The store
// reports any damage.
func (c *volumeCopy) readAll(rest time.Duration) error {
	for _, t := range c.machine.store.Topics() {
		err := t.ExportMessages(new(seqset.Set), func(o op.Restore) error {
			ctxtime.Sleep(c.ctx, rest*time.Duration((&op.Append{Batch: o.Batch}).Size()>>10))
			return context.Cause(c.ctx)
		})
		if err == nil {
			err = c.readJournals(t)
		}
		if err == nil {
			err = t.ExportStaged(func(op.Op) error { return context.Cause(c.ctx) })
		}
		if err != nil && !errors.Is(t.Err(), store.ErrClosed) {
			return err
		}
	}
	return nil
}

// readJournals has the store notice any damage to a topic's channels.
func (c *volumeCopy) readJournals(t *store.Topic) error {
	return c.machine.queues.inOrder(t.Name(), func() (err error) {
		if err = t.Err(); err == nil {
			_, err = t.ExportState(nil)
		}
		return err
	})
}
