package replica

import (
	"context"
	"sync"
)

// A mailbox is a queue to one goroutine. Putting never blocks: Raft's limits on
// what is in flight bound each of them.
type mailbox[T any] struct {
	filled signal
	mu     sync.Mutex
	items  []T
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{filled: newSignal()} }

func (m *mailbox[T]) put(item T) {
	m.mu.Lock()
	m.items = append(m.items, item)
	m.mu.Unlock()
	m.filled.raise()
}

// take waits for items and returns them all, or nil once ctx has ended.
func (m *mailbox[T]) take(ctx context.Context) []T {
	for m.filled.await(ctx) {
		m.mu.Lock()
		items := m.items
		m.items = nil
		m.mu.Unlock()
		if len(items) > 0 {
			return items
		}
	}
	return nil
}
