package topic

import "sync"

// keyLocks is a lock for each string. The zero value is usable.
type keyLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (l *keyLocks) lock(key string) (unlock func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.held[key] != nil {
		released := l.held[key]
		l.mu.Unlock()
		<-released
		l.mu.Lock()
	}
	if l.held == nil {
		l.held = make(map[string]chan struct{})
	}
	released := make(chan struct{})
	l.held[key] = released
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		close(released)
	}
}
