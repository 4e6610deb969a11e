package delivery

import (
	"context"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
)

// A waiter is the Peer of a pull.
type waiter struct{ woken, evicted chan struct{} }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (w waiter) Wake()                   { signal(w.woken) }
func (w waiter) Evict()                  { signal(w.evicted) }
func (w waiter) Info() broker.ClientInfo { return broker.ClientInfo{} }

// A Pull is a subscription that takes one batch, and answers for it by receipts.
type Pull struct {
	subscription *Subscription
	waiter       waiter
	options      broker.PullOptions
}

// StartPull adds the subscription of a pull. The caller must go on to call Take.
func (g *Group) StartPull(o broker.PullOptions) (*Pull, error) {
	w := waiter{make(chan struct{}, 1), make(chan struct{}, 1)}
	g.mu.Lock()
	defer g.mu.Unlock()
	s, err := g.subscribeLocked(&Subscription{
		options: broker.ConsumerOptions{Peer: w, RemoteAddress: o.RemoteAddress}, kind: pull, grantLimit: o.Max,
	})
	if err != nil {
		return nil, err
	}
	list := s.consumers()
	g.pulls, g.pulledAt = g.pulls+1, list[0].channel.now()
	s.turn = g.pulls % len(list) // each pull begins with another part
	for _, k := range list {
		now := k.lock()
		k.busy = true // it stands in line only once Take has come to it
		k.unlock(now)
	}
	s.SetReady(o.Max)
	return &Pull{s, w, o}, nil
}

// Take waits for the first message, and returns none if that does not fit.
func (p *Pull) Take(ctx context.Context) ([]broker.Pulled, error) {
	defer p.subscription.Close(false)
	timeout := time.NewTimer(p.options.Wait)
	defer timeout.Stop()
	for ctx.Err() == nil {
		pulled, again, full := p.copyGrants()
		if len(pulled) > 0 && ctx.Err() != nil {
			for _, k := range p.subscription.consumers() {
				k.channel.Receipts().putBack(pulled, true)
			}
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

// copyGrants takes what each part has for the pull.
func (p *Pull) copyGrants() (pulled []broker.Pulled, again, full bool) {
	list, fits := p.subscription.consumers(), p.options.Fits.OneBatch()
	for i := range list {
		k := list[(p.subscription.turn+i)%len(list)]
		more, err := k.Deliver(func(m *broker.Message) error { // the only error is ours
			if fits.Refuses(m) {
				return read.ErrFull
			}
			pulled = append(pulled, broker.Pulled{Message: m.Clone(), Receipt: receipt{k.holder.ID, m.ID}.String()})
			return nil
		})
		k.sender.nextLimit = 0
		if again = again || more; err != nil {
			return pulled, again, true
		}
	}
	return pulled, again, false
}
