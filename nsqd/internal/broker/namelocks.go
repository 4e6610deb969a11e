package broker

import "sync"

// nameLocks lets one goroutine at a time create or delete a given topic.
type nameLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (n *nameLocks) lock(name string) (unlock func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.held[name] != nil {
		released := n.held[name]
		n.mu.Unlock()
		<-released
		n.mu.Lock()
	}
	if n.held == nil {
		n.held = make(map[string]chan struct{})
	}
	released := make(chan struct{})
	n.held[name] = released
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.held, name)
		close(released)
	}
}
