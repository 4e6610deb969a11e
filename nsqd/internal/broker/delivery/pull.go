package delivery

import (
	"context"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
)

// A waiter is the Peer of a pull.
type waiter struct{ woken, evicted chan struct{} }

func (w waiter) Wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w waiter) Evict()                  { close(w.evicted) }
func (w waiter) Info() broker.ClientInfo { return broker.ClientInfo{} }

// A Pull is a consumer that takes one batch, and answers for it by receipts.
type Pull struct {
	consumer *Consumer
	waiter   waiter
	options  broker.PullOptions
}

// StartPull adds the consumer of a pull. The caller must go on to call Take.
func (c *Channel) StartPull(o broker.PullOptions) (*Pull, error) {
	w := waiter{make(chan struct{}, 1), make(chan struct{})}
	k, err := c.join(broker.ConsumerOptions{Peer: w, RemoteAddress: o.RemoteAddress}, pull)
	if err != nil {
		return nil, err
	}
	now := k.lock()
	defer k.unlock(now)
	k.ready, k.grantLimit, c.pulledAt = o.Max, o.Max, now
	return &Pull{k, w, o}, nil
}

// Take waits for the first message, and returns none if that does not fit.
func (p *Pull) Take(ctx context.Context) ([]broker.Pulled, error) {
	defer p.consumer.Close(false)
	timeout := time.NewTimer(p.options.Wait)
	defer timeout.Stop()
	for ctx.Err() == nil {
		pulled, again, full := p.copyGrant()
		if len(pulled) > 0 && ctx.Err() != nil {
			p.consumer.channel.Receipts().putBack(pulled, true)
		} else if len(pulled) > 0 || full {
			return pulled, nil
		} else if !again {
			select {
			case <-p.waiter.woken:
			case <-ctx.Done():
			case <-p.waiter.evicted:
				return nil, broker.ErrClosed
			case <-timeout.C:
				return nil, nil
			}
		}
	}
	return nil, ctx.Err()
}

func (p *Pull) copyGrant() (pulled []broker.Pulled, again, full bool) {
	k, bytes := p.consumer, 0
	again, err := k.Deliver(func(m *broker.Message) error { // the only error is ours
		if bytes >= broker.MaxBatchBytes || p.options.Fits.Refuses(m) {
			return read.ErrFull
		}
		bytes += m.Size()
		pulled = append(pulled, broker.Pulled{Message: m.Clone(), Receipt: receipt{k.holder.ID, m.ID}.String()})
		return nil
	})
	k.sender.nextLimit = 0
	return pulled, again, err != nil
}
