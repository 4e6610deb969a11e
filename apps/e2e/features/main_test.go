package features

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A life is one run of a node, with the clients that use it. They end with it,
// so that nothing sent in one life is handled in the next.
type life struct {
	t    *testing.T
	node *rig.Daemon
	ctx  context.Context // done once the node is down
	down context.CancelFunc

	// ending lets publishes be under way when the node dies, but lets none begin
	// afterwards: go-nsq's Producer trips the race detector when it reconnects.
	ending sync.RWMutex

	workers   sync.WaitGroup
	consumers []*rig.Consumer
}

func newLife(t *testing.T, node *rig.Daemon) *life {
	l := &life{t: t, node: node}
	l.ctx, l.down = context.WithCancel(t.Context())
	t.Cleanup(l.workers.Wait)
	return l
}

// consume connects a consumer that gets metadata and does not reconnect.
func (l *life) consume(topic, channel string, inFlight int, handle client.HandlerFunc) {
	config := rig.Config()
	config.MaxInFlight, config.LookupdPollInterval = inFlight, 5*time.Minute
	client.EnableMetadata(config)
	c := rig.NewConsumer(l.t, topic, channel, config, handle.HandleMessage)
	rig.Must(l.t, c.ConnectToNSQD(l.node.TCP))
	l.consumers = append(l.consumers, c)
}

// producer returns a go-nsq producer that is connected already.
func (l *life) producer() *nsq.Producer {
	p := l.node.Producer(l.t, nil)
	rig.Must(l.t, p.Publish("hello", []byte("x")))
	return p
}

// publish reports whether the node answered before its life ended.
func (l *life) publish(p *nsq.Producer, topic, body string) bool {
	answer := make(chan *nsq.ProducerTransaction, 1)
	l.ending.RLock()
	err := l.ctx.Err()
	if err == nil {
		err = p.PublishAsync(topic, []byte(body), answer)
	}
	l.ending.RUnlock()
	if err == nil {
		err = (<-answer).Error
	}
	if errors.As(err, new(nsq.ErrProtocol)) {
		l.t.Errorf("publish to %s: %v", topic, err)
	}
	return err == nil
}

// end stops the node, by SIGKILL or cleanly, and then its clients.
func (l *life) end(kill bool) {
	l.ending.Lock()
	if kill {
		l.node.Kill()
	} else {
		l.node.Stop(l.t)
	}
	l.down()
	l.ending.Unlock()
	l.workers.Wait()
	for _, c := range l.consumers {
		c.Stop()
	}
	for _, c := range l.consumers {
		c.Close(l.t)
	}
}

var drained = rig.Object{"depth": 0, "in_flight_count": 0, "deferred_count": 0}

// stored returns the bodies in a topic's log, in order.
func stored(t *testing.T, node *rig.Daemon, topic string) (bodies []string) {
	t.Helper()
	for from := "oldest"; ; {
		page := node.Get(t, "/topic/messages?limit=1000&topic="+topic+"&from="+from).JSON()
		if len(page.List("messages")) == 0 {
			return bodies
		}
		for _, m := range page.List("messages") {
			bodies = append(bodies, m.Text("body"))
		}
		from = page.Text("next")
	}
}
