package tcp

import (
	"sync"
	"time"
)

// pumpLifetime is how long a pump's goroutine stays to wait for more work.
const pumpLifetime = time.Second

// A pump runs a function whenever it is woken, on a goroutine that it starts
// on demand and lets go when idle. The zero value does nothing until start.
type pump struct {
	mu      sync.Mutex
	changed sync.Cond
	work    func()
	woken   bool
	running bool
	expired bool // the goroutine has had its lifetime, and ends when next idle
	stopped bool
}

func (p *pump) start(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.work, p.changed.L = work, &p.mu
}

// wake has work called once more, soon. It does not block.
func (p *pump) wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.woken = true
	switch {
	case p.running:
		p.changed.Broadcast()
	case p.work != nil && !p.stopped:
		p.running, p.expired = true, false
		go p.run()
	}
}

// stop returns once work is not running, and never will again.
func (p *pump) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.changed.Broadcast()
	for p.running {
		p.changed.Wait()
	}
}

func (p *pump) run() {
	lifetime := time.AfterFunc(pumpLifetime, p.expire)
	defer lifetime.Stop()
	for p.await() {
		p.work()
	}
}

func (p *pump) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expired = true
	p.changed.Broadcast()
}

// await waits for a wake. When it reports false, the goroutine must end.
func (p *pump) await() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.woken && !p.expired && !p.stopped {
		p.changed.Wait()
	}
	p.running, p.woken = p.woken && !p.stopped, false
	if !p.running {
		p.changed.Broadcast()
	}
	return p.running
}
