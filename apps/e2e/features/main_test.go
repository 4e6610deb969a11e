package features

import (
	"context"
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

// publish makes one attempt, with a producer of its own: go-nsq's Producer
// trips the race detector when it reconnects.
func (l *life) publish(topic, body string) error {
	p, err := nsq.NewProducer(l.node.TCP, rig.Config())
	if err != nil {
		return err
	}
	p.SetLogger(nil, nsq.LogLevelError)
	defer p.Stop()
	defer context.AfterFunc(l.ctx, p.Stop)()
	return p.Publish(topic, []byte(body))
}

// end stops the node, by SIGKILL or cleanly, and then its clients.
func (l *life) end(kill bool) {
	if kill {
		l.node.Kill()
	} else {
		l.node.Stop(l.t)
	}
	l.down()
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
