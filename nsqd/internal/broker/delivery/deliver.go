package delivery

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	// A grant aims at grantBytes, going by the size of the consumer's last
	// messages, so that the timeouts of the last ones don't run while the
	// first are being sent. The first grant is at most firstGrant messages.
	grantBytes = 1 << 20
	firstGrant = 128
)

// A sender is what a consumer keeps from one Deliver to the next.
type sender struct {
	reader    *diskqueue.Reader
	runs      []queue.Run
	message   broker.Message
	nextLimit int
}

// Deliver calls visit for each message of one grant. The Message is valid only
// during the call, and no lock is held. If visit fails, that message and the
// rest go back to the channel, and Deliver returns its error.
//
// When again is false the consumer waits in line, and its Peer will be woken.
// When it is true the consumer gets nothing until Deliver is called again.
// Only one goroutine at a time may call it.
func (k *Consumer) Deliver(visit func(*broker.Message) error) (again bool, err error) {
	c, s := k.channel, &k.sender
	runs, atMostOnce := k.collect()
	if len(runs) == 0 {
		return false, nil
	}
	if atMostOnce {
		if err := c.Journal.Sync(); err != nil {
			k.failToSend(runs, err)
			return true, nil
		}
	}
	topic := c.source.Lane.Topic()
	if s.reader == nil {
		s.reader = topic.Log().NewReader()
	}
	defer s.reader.Release()

	var sent, bytes int
	defer func() {
		k.delivered.Add(uint64(sent))
		c.deliveries[k.locality].Add(uint64(sent))
		s.nextLimit = 1 + sent*grantBytes/(bytes+1)
	}()
	for i := range runs {
		for run := &runs[i]; run.Count > 0; run.First, run.Count = run.First+1, run.Count-1 {
			if topic.Cancelled(run.First) || k.sampleRate > 0 && rand.IntN(100) >= k.sampleRate {
				k.skip(run.First)
				continue
			}
			stored, err := s.reader.Get(run.First)
			if errors.Is(err, diskqueue.ErrMissing) {
				c.lose(run.First)
				continue
			} else if err != nil {
				k.failToSend(runs[i:], err)
				return true, nil
			}
			c.source.Log.Fill(&s.message, stored, run.Attempts)
			if err := visit(&s.message); err != nil {
				k.giveBack(runs[i:])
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
	c, s := k.channel, &k.sender
	now := k.lock()
	defer c.mu.Unlock()
	if s.nextLimit > 0 {
		k.grantLimit = s.nextLimit
	}
	if len(k.grant) > 0 && (c.pausedLocked() || k.doubtful && !k.holdsGrantLocked()) {
		k.returnGrantLocked()
	}
	if len(k.grant) == 0 {
		k.busy, k.asking = false, true
		c.consumers.review(k)
		c.dispatchLocked(now)
		// A pull that does not wait must not come back empty for want of keys. But a
		// connection sends nothing meanwhile, so a long read is left to the job.
		for until := now + queue.MaxPause; now <= until && k.inLine && c.keys.neededLocked(now); {
			c.mu.Unlock()
			c.keys.readSome()
			now = k.lock()
		}
		k.asking = false
	}
	s.runs, k.grant = k.grant, s.runs[:0]
	s.message = broker.Message{}
	return s.runs, c.policy.Delivery == policy.AtMostOnce
}

// holdsGrantLocked reports whether all of k's grant is still k's: none of it
// has timed out, been dropped or been finished by id.
func (k *Consumer) holdsGrantLocked() bool {
	for _, run := range k.grant {
		for i := range uint64(run.Count) {
			if item, _ := k.channel.queue.Lookup(run.First + i); item.Holder != &k.holder {
				return false
			}
		}
	}
	return true
}

// doubtGrantLocked follows k's answer for messages from first to last. A late
// one may be for a message that has meanwhile been granted again.
func (k *Consumer) doubtGrantLocked(first, last uint64) {
	for _, run := range k.grant {
		k.doubtful = k.doubtful || run.First <= last && first < run.First+uint64(run.Count)
	}
}

func (k *Consumer) giveBack(runs []queue.Run) {
	defer k.unlock(k.lock())
	k.channel.queue.Return(&k.holder, runs)
}

func (k *Consumer) failToSend(runs []queue.Run, cause error) {
	k.channel.stall(cause)
	k.giveBack(runs)
}

// GiveBack undoes the delivery of messages that were not passed on.
func (k *Consumer) GiveBack(messages []broker.Message) {
	runs := make([]queue.Run, len(messages))
	for i, m := range messages {
		runs[i] = queue.Run{First: m.Seq, Count: 1, Attempts: m.Attempts}
	}
	k.giveBack(runs)
}

// Postpone is GiveBack for one message, which is offered again after delay.
func (k *Consumer) Postpone(seq uint64, delay time.Duration) {
	now := k.lock()
	defer k.unlock(now)
	k.channel.queue.Postpone(&k.holder, seq, job.Later(now, delay))
}

// skip finishes a message that sampling has passed over, or that has been
// cancelled since it was granted.
func (k *Consumer) skip(seq uint64) {
	defer k.unlock(k.lock())
	k.channel.queue.Finish(&k.holder, []uint64{seq}, nil)
}
