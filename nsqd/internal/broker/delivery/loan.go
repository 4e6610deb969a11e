package delivery

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// MaxLoan caps the messages of a loan, which share one fsync in a move.
const MaxLoan = 4096

// Lent is a copy of an unfinished message, and where that stands.
type Lent struct {
	broker.Message
	Item queue.Item
}

// A Loan is a batch of a channel's unfinished messages, to be copied elsewhere.
// It must be ended.
type Loan struct {
	Messages []Lent
	// Next is the sequence from which to ask for the next batch.
	Next uint64

	channel    *Channel
	generation uint64
	suspends   bool
}

// A Lender makes a channel's loans.
type Lender struct{ channel *Channel }

// Lender returns the channel's.
func (c *Channel) Lender() Lender { return Lender{c} }

// WatchDying has j asked for whenever messages have no attempt left. Nil ends that.
func (l Lender) WatchDying(j *job.Job) error {
	return l.channel.update(func(int64) { l.channel.dyingJob = j })
}

// Dying lends messages that have no attempt left.
func (l Lender) Dying() (*Loan, error) {
	c := l.channel
	c.mu.Lock()
	items, loan := c.queue.Dying(MaxLoan), &Loan{channel: c, generation: c.queue.Generation()}
	c.mu.Unlock()
	return loan, loan.fetch(items)
}

// Named lends the unfinished messages among seqs, which rise, whatever their state.
func (l Lender) Named(seqs []uint64) (*Loan, error) {
	c := l.channel
	seqs = seqs[:min(len(seqs), MaxLoan)]
	loan := &Loan{channel: c, Next: seqs[len(seqs)-1] + 1}
	var items []queue.Item
	if err := c.update(func(int64) {
		loan.generation = c.queue.Generation()
		for _, seq := range seqs {
			if item, unfinished := c.queue.Lookup(seq); unfinished {
				items = append(items, item)
			}
		}
	}); err != nil {
		return loan, err
	}
	return loan, loan.fetch(items)
}

// Waiting lends the ready and deferred messages in [from, to). Until the loan
// ends the channel delivers nothing, or a consumer could be sent what is being moved.
func (l Lender) Waiting(from, to uint64) (*Loan, error) {
	return l.lend(from, to, true)
}

// Unfinished lends the messages in [from, to), whatever their state, and holds
// up no delivery.
func (l Lender) Unfinished(from, to uint64) (*Loan, error) { return l.lend(from, to, false) }

func (l Lender) lend(from, to uint64, onlyWaiting bool) (*Loan, error) {
	c := l.channel
	loan := &Loan{channel: c, Next: to}
	var items []queue.Item
	if err := c.update(func(int64) {
		if loan.generation, loan.suspends = c.queue.Generation(), onlyWaiting; onlyWaiting {
			c.suspended++
		}
		for first, end := range c.queue.Unfinished(from, to) {
			for seq := first; seq < end; seq++ {
				if len(items) == MaxLoan {
					loan.Next = seq
					return
				}
				if item, _ := c.queue.Lookup(seq); !onlyWaiting || item.State == queue.Ready || item.State == queue.Deferred {
					items = append(items, item)
				}
			}
		}
	}); err != nil {
		return loan, err
	}
	return loan, loan.fetch(items)
}

// fetch copies as many of the items as fit in a batch.
func (l *Loan) fetch(items []queue.Item) error {
	f := l.channel.source.Log.NewFetcher(nil)
	defer f.Close()
	for _, item := range items {
		switch m, err := f.Fetch(item.Seq, item.Attempts); {
		case err == nil:
			l.Messages = append(l.Messages, Lent{m, item})
		case errors.Is(err, diskqueue.ErrMissing):
			l.channel.lose(item.Seq)
		case errors.Is(err, read.ErrFull):
			l.Next = item.Seq
			return nil
		default:
			l.Messages = nil
			return err
		}
	}
	return nil
}

// End finishes the messages whose copies are safe, unless a seek has made them
// new since they were lent. The rest stay as they were.
func (l *Loan) End(copied []Lent) error {
	c := l.channel
	if len(copied) == 0 && !l.suspends {
		return nil
	}
	return c.update(func(int64) {
		if l.suspends {
			c.suspended--
		}
		if c.queue.Generation() != l.generation {
			return
		}
		for _, m := range copied {
			c.confirmLocked(m.Seq)
		}
	})
}

// CountDead adds to the channel's count of dead letters.
func (l Lender) CountDead(n int) {
	l.channel.mu.Lock()
	defer l.channel.mu.Unlock()
	l.channel.counts.dead += uint64(n)
}
