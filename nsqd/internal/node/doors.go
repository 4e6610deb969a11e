package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/relay"
	"github.com/millrace/millrace/nsqd/internal/replica"
)

// doors is how a node reaches the homes that others lead, and is reached.
type doors struct {
	node *Node
	// leaders sends publishes to volumes, and nodes sends replies to those who asked.
	leaders, nodes relay.LinkPool
	serveRaw       func(net.Conn)
	// self returns the node's identity, or "" without a cluster.
	self func() string
}

func (d *doors) init(n *Node) {
	d.node, d.leaders.Dial = n, n.reach
	d.nodes.Dial = func(node string) (net.Conn, error) { return n.replicas.host.ReachNode(node) }
	d.self = sync.OnceValue(func() string {
		if n.opts.Cluster == nil {
			return ""
		}
		return n.opts.Cluster.Self().ID
	})
}

// isOther reports whether node names another member of the cluster.
func (d *doors) isOther(node string) bool { return node != "" && d.self() != "" && node != d.self() }

// OnDoor has the streams of other nodes' DialHome served. Each is closed when serve
// returns, which it must do once that has ended. Call it before StartReplicas.
func (n *Node) OnDoor(serve func(net.Conn)) { n.doors.serveRaw = serve }

// DialHome opens a stream to OnDoor on the other node that leads a volume, and
// waits for there to be one. It gives up if this node leads. The stream is closed
// once another leads, or that one has been silent for 5 s.
func (n *Node) DialHome(ctx context.Context, volume string) (net.Conn, error) {
	for {
		conn, err := n.reach(volume)
		if err == nil {
			if err = relay.Raw(conn); err == nil {
				return conn, nil
			}
		}
		if ctx.Err() != nil || n.closed.Load() || errors.Is(err, errNoCluster) || n.replicas.leadOf(volume) != nil {
			return nil, errors.Join(broker.ErrNoLeader, err)
		}
	}
}

// bequeath makes channels in a topic's home.
func (d *doors) bequeath(name string, channels []string) error {
	home, here := d.node.Home(name)
	if here {
		return d.node.createChannels(name, channels)
	}
	return d.leaders.CreateChannels(home.Volume, relay.Target{Topic: name, List: home.List}, channels)
}

func (n *Node) createChannels(name string, channels []string) error {
	return n.withTopic(name, func(w *topic.Whole) error {
		for _, channel := range channels {
			if _, err := w.CreateChannel(channel); err != nil {
				return err
			}
		}
		return w.Hold(each((*topic.Topic).Sync))
	})
}

func (d *doors) serve(conn net.Conn, to *replica.Lead) {
	h := home{node: d.node}
	if to != nil {
		if h.lead = d.node.replicas.find(func(l *lead) bool { return l.Lead == to }); h.lead == nil {
			h.lead = &lead{ended: make(chan struct{})}
			close(h.lead.ended)
		}
	}
	relay.Serve(conn, h)
}

// home is the node as a door sees it. Lead is nil on a stream that brings replies.
type home struct {
	node *Node
	lead *lead
}

// An arrival is what a door has sent for a topic.
type arrival struct {
	home
	relay.Target
}

// with calls f on the home's set, if the door was right to come here.
func (a *arrival) with(f func(*topic.Set) error) error {
	if a.lead == nil || isClosed(a.lead.ended) {
		return relay.ErrMoved
	}
	if p, err := a.node.surePlacement(a.Topic); err != nil || p.Home.List != a.List || p.Home.Volume != string(a.lead.ID()) {
		return relay.ErrOtherList
	}
	err := f(a.lead.topics)
	if isAway(err) && !errors.Is(err, broker.ErrUnknownOutcome) && isClosed(a.lead.ended) {
		return relay.ErrMoved
	}
	return err
}

// publish is with, for what must be stored in more than one copy.
func (a *arrival) publish(store func(*topic.Set) error) error {
	return a.with(func(set *topic.Set) error {
		if a.lead.Alone() {
			return homeError{a.Topic, errOneCopy}
		}
		return store(set)
	})
}

func (h home) Publish(b *relay.Batch) error {
	s := submission{node: h.node}
	if h.lead != nil {
		s.arrival = &arrival{h, b.Target}
	}
	var err error
	if p := &b.Publishes[0]; p.Plain() {
		err = s.submit(b.Topic, b.Publishes, topic.Mode{Atomic: b.Atomic, Fatal: b.Fatal})
	} else {
		err = s.submitSpecial(b.Topic, p)
	}
	if failure := s.pending.Wait(); failure != nil {
		return failure
	}
	return err
}

func (h home) CreateChannels(t relay.Target, channels []string) error {
	return (&arrival{h, t}).with(func(*topic.Set) error { return h.node.createChannels(t.Topic, channels) })
}

func (h home) Subscribe(t relay.Target, channel string, o broker.ConsumerOptions) (source relay.Source, err error) {
	err = (&arrival{h, t}).with(func(*topic.Set) error {
		s, err := h.node.subscribe(t.Topic, channel, o)
		if err != nil {
			return fmt.Errorf("at the topic's home: %w", err)
		}
		s.moved, source = h.lead.ended, s
		return nil
	})
	return source, err
}

func (h home) Moved() <-chan struct{} { return h.lead.ended }

func (h home) ServeRaw(conn net.Conn) {
	if serve := h.node.doors.serveRaw; serve != nil {
		serve(conn)
	}
}
