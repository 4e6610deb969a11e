package broker

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/pkg/policy"
)

// Deliver calls visit for each message of one grant. The Message is valid only
// during the call, and no lock is held. If visit fails, that message and the
// rest go back to the channel, and Deliver returns its error.
//
// When again is false the consumer waits in line, and its Peer will be woken.
// When it is true the consumer gets nothing until Deliver is called again.
// Only one goroutine at a time may call it.
func (k *Consumer) Deliver(visit func(*Message) error) (again bool, err error) {
	runs, atMostOnce := k.collect()
	if len(runs) == 0 {
		return false, nil
	}
	c := k.channel
	if atMostOnce {
		if err := c.persist(); err != nil {
			k.giveBack(runs, err)
			return true, nil
		}
	}
	if k.reader == nil {
		k.reader = c.topic.log.NewReader()
	}
	defer k.reader.Release()

	var sent, bytes int
	defer func() {
		k.delivered.Add(uint64(sent))
		c.deliveries[k.locality].Add(uint64(sent))
		k.nextLimit = 1 + sent*grantBytes/(bytes+1)
	}()
	for i := range runs {
		for run := &runs[i]; run.Count > 0; run.First, run.Count = run.First+1, run.Count-1 {
			if k.sampleRate > 0 && rand.IntN(100) >= k.sampleRate {
				k.skip(run.First)
				continue
			}
			stored, err := k.reader.Get(run.First)
			if errors.Is(err, diskqueue.ErrMissing) {
				c.lose(run.First)
				continue
			} else if err != nil {
				k.giveBack(runs[i:], err)
				return true, nil
			}
			k.message.set(c.topic, stored, run.Attempts)
			if err := visit(&k.message); err != nil {
				k.giveBack(runs[i:], nil)
				return true, err
			}
			sent++
			bytes += len(stored.Body)
		}
	}
	return true, nil
}

// collect takes k's grant, after standing in line for one if need be.
func (k *Consumer) collect() (runs []queue.Run, atMostOnce bool) {
	c := k.channel
	now := k.lock()
	defer c.mu.Unlock()
	if k.nextLimit > 0 {
		k.grantLimit = k.nextLimit
	}
	if len(k.grant) > 0 && (c.paused() || k.doubtful && !k.holdsGrant()) {
		k.returnGrant()
	}
	if len(k.grant) == 0 {
		k.busy, k.asking = false, true
		c.enlist(k)
		c.dispatch(now)
		k.asking = false
	}
	k.sending, k.grant = k.grant, k.sending[:0]
	k.message = Message{}
	return k.sending, c.policy.Delivery == policy.AtMostOnce
}

// holdsGrant reports whether all of k's grant is still k's: none of it has
// timed out, been dropped or been finished by id. The caller holds mu.
func (k *Consumer) holdsGrant() bool {
	for _, run := range k.grant {
		for i := range uint64(run.Count) {
			if item, _ := k.channel.queue.Lookup(run.First + i); item.Holder != &k.holder {
				return false
			}
		}
	}
	return true
}

// answered follows k's answer for messages from first to last. A late one may
// be for a message that has meanwhile been granted again. The caller holds mu.
func (k *Consumer) answered(first, last uint64) {
	for _, run := range k.grant {
		k.doubtful = k.doubtful || run.First <= last && first < run.First+uint64(run.Count)
	}
}

// giveBack returns messages that were not sent, because of err unless nil.
func (k *Consumer) giveBack(runs []queue.Run, err error) {
	defer k.unlock(k.lock())
	k.channel.queue.Return(&k.holder, runs)
	if err != nil && !k.channel.closed {
		k.channel.stall(err)
	}
}

// postpone returns a message that was not sent, to be offered again after delay.
func (k *Consumer) postpone(seq uint64, delay time.Duration) {
	now := k.lock()
	defer k.unlock(now)
	k.channel.queue.Postpone(&k.holder, seq, later(now, delay))
}

// skip finishes a message that sampling has passed over.
func (k *Consumer) skip(seq uint64) {
	defer k.unlock(k.lock())
	k.channel.queue.Finish(&k.holder, []uint64{seq}, nil)
}

// lose gives up on a message that the log no longer holds. The log has said why.
func (c *Channel) lose(seq uint64) {
	_ = c.change(func(int64) error { // a closed channel finds out at its next start
		c.damaged += uint64(c.queue.Drop(seq, seq+1))
		return nil
	})
}
