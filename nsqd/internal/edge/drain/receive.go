package drain

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

const (
	// maxAssemblies caps the cargoes of which a node holds only some parts. A
	// sender has one at a time, and tries again later if it is refused.
	maxAssemblies = 8
	// assemblyTimeout is how long a cargo waits for its next part.
	assemblyTimeout = time.Minute
)

// A receiver stores what peers hand over, each cargo whole or not at all.
type receiver struct {
	broker *node.Node

	mu      sync.Mutex
	pending map[uint64]*assembly
}

type assembly struct {
	data   []byte
	expiry *time.Timer
}

func newReceiver(b *node.Node) *receiver {
	return &receiver{broker: b, pending: make(map[uint64]*assembly)}
}

// receive answers a cargo's last part only once all of it is durable.
func (r *receiver) receive(_ context.Context, request []byte) ([]byte, error) {
	if err := r.broker.Ready(); errors.Is(err, broker.ErrDraining) || errors.Is(err, broker.ErrDiskFull) {
		return nil, err
	}
	p, err := decodePart(request)
	if err != nil {
		return nil, err
	}
	whole, err := r.assemble(p)
	if err != nil || whole == nil {
		return nil, err
	}
	c, err := decodeCargo(whole, time.Now())
	if err != nil {
		return nil, err
	}
	for _, channel := range c.audience {
		if err := r.broker.Accept(broker.Shipment{Topic: c.Topic, Channel: channel, Dead: c.Dead}); err != nil {
			return nil, err
		}
	}
	return nil, r.broker.Accept(c.Shipment)
}

// assemble returns the cargo that p completes, or nil if more is to come.
func (r *receiver) assemble(p part) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var data []byte
	if a := r.pending[p.id]; a != nil {
		a.expiry.Stop()
		delete(r.pending, p.id)
		data = a.data
	}
	if p.offset != len(data) {
		return nil, fmt.Errorf("a part starts at byte %d, but %d have arrived", p.offset, len(data))
	}
	if data = append(data, p.data...); len(data) == p.total {
		return data, nil
	}
	if len(r.pending) >= maxAssemblies {
		return nil, fmt.Errorf("already receiving from %d nodes", maxAssemblies)
	}
	a := &assembly{data: data}
	a.expiry = time.AfterFunc(assemblyTimeout, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.pending[p.id] == a {
			delete(r.pending, p.id)
		}
	})
	r.pending[p.id] = a
	return nil, nil
}
