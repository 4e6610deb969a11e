package migrate

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A load publishes to nodes in turn, and remembers what they acknowledged.
type load struct {
	stop func()

	// mu is held during each publish.
	mu           sync.Mutex
	spared       *rig.Daemon
	acknowledged []string
}

func startLoad(t *testing.T, topic string, nodes []*rig.Daemon) *load {
	l := new(load)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			l.publish(nodes[n%len(nodes)], topic, fmt.Sprint("load-", n))
			time.Sleep(5 * time.Millisecond)
		}
	})
	l.stop = func() { cancel(); wg.Wait() }
	t.Cleanup(l.stop)
	return l
}

func (l *load) publish(node *rig.Daemon, topic, body string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if node == l.spared {
		return
	}
	// A new producer each time: one that reconnects has a data race in go-nsq.
	p, _ := nsq.NewProducer(node.TCP, rig.Config()) // only a bad config fails
	p.SetLogger(nil, nsq.LogLevelError)
	defer p.Stop()
	if p.Publish(topic, []byte(body)) == nil {
		l.acknowledged = append(l.acknowledged, body)
	}
}

// spare keeps the load off a node while change runs.
func (l *load) spare(node *rig.Daemon, change func()) {
	set := func(node *rig.Daemon) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.spared = node
	}
	set(node)
	defer set(nil)
	change()
}

func (l *load) bodies() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.acknowledged)
}

// advance waits until some more messages have been acknowledged.
func (l *load) advance(t *testing.T) {
	t.Helper()
	goal := len(l.bodies()) + 30
	rig.Until(t, "the load goes on", func() bool { return len(l.bodies()) >= goal })
}

// backlog publishes n bodies that are unique to a node.
func backlog(t *testing.T, node *rig.Daemon, topic string, n int) []string {
	t.Helper()
	bodies := rig.Bodies(n)
	for i := range bodies {
		bodies[i] += fmt.Sprint(" for ", topic, " on ", node.TCP)
	}
	node.Publish(t, topic, bodies...)
	return bodies
}
