package job

import "sync"

// A Mutex is for a lock that is held over a wait that a timer may have to end.
// Unlike those of a [sync.Mutex], its waiters let a synctest bubble's clock run.
// The zero value is unlocked.
type Mutex struct {
	mu   sync.Mutex
	held bool
	// waiters are handed the lock in order.
	waiters []chan struct{}
}

// Lock waits for the lock.
func (m *Mutex) Lock() {
	m.mu.Lock()
	if !m.held {
		m.held = true
		m.mu.Unlock()
		return
	}
	turn := make(chan struct{})
	m.waiters = append(m.waiters, turn)
	m.mu.Unlock()
	<-turn
}

// Unlock passes the lock to whoever has waited longest.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.held = len(m.waiters) > 0; m.held {
		close(m.waiters[0])
		m.waiters = m.waiters[1:]
	}
}
