package delivery

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// cancelRuns is how many runs of messages are dropped under one hold of the lock.
const cancelRuns = 1024

// DropCancelled finishes messages that the store has as cancelled, and that have
// been offered. Whoever holds one gets its slot back, and its answer fails.
func (c *Channel) DropCancelled(seqs *seqset.Set) {
	c.Intake.walking.Lock() // a walk under way may not have heard of them
	defer c.Intake.walking.Unlock()
	for some := range seqs.Pieces(cancelRuns) {
		_ = c.update(func(int64) { // a closed channel finds out at its next start
			for first, end := range some.All() {
				c.queue.Drop(first, end)
			}
		})
	}
}

// AddUnfinished adds to set those of seqs that the channel has yet to finish, or to
// take in.
func (c *Channel) AddUnfinished(set, seqs *seqset.Set) {
	for some := range seqs.Pieces(cancelRuns) {
		c.mu.Lock()
		for first, end := range some.All() {
			c.addNeededLocked(set, first, end)
			set.Add(max(first, c.queue.Cursor()), end)
		}
		c.mu.Unlock()
	}
}
