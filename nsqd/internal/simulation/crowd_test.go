package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	producers = 3
	// The rounds outlast one checkpoint of the write-ahead log.
	rounds     = 14
	roundEvery = 600 * time.Millisecond
	// largeBytes is too much for the write-ahead log.
	largeBytes = 130 << 10
)

// A crowd is producers that publish to many topics at once, each with several
// publishes under way, and what they have been told.
type crowd struct {
	t         *testing.T
	syncEvery int // unless 0, it replaces the default
	node      *node.Node
	log       logBuffer

	mu    sync.Mutex
	posts []*post
}

// A post is one publish of two messages. Only its producer changes it.
type post struct {
	topic, name string
	size        int
	options     broker.PublishOptions

	prepared, stored bool // it has been answered so
	id               protocol.ID
	waived           bool // its loss is no fault
	gone             bool // its deletion has been answered
}

func (p *post) bodies() [2]string {
	return [2]string{p.name + "/0" + strings.Repeat(" ", p.size), p.name + "/1"}
}

func (c *crowd) start(fs *faultfs.FS) (err error) {
	relaxed, err := policy.Parse("relaxed", "", []byte(`{"sync": "write"}`))
	if err != nil {
		return err
	}
	o := node.DefaultOptions()
	o.FS, o.Dir, o.SegmentBytes, o.Policies = fs, dataDir, segmentBytes, policy.NewSet([]policy.Policy{relaxed}, nil)
	o.Logger = slog.New(slog.NewTextHandler(&c.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if c.syncEvery != 0 {
		o.SyncEvery = c.syncEvery
	}
	c.node, err = node.Open(o)
	return err
}

// end stops the node's timers, once its disk is gone.
func (c *crowd) end() {
	if c.node != nil {
		_ = c.node.Close()
		c.node = nil
	}
}

// play runs the producers until they are done, or over says so.
func (c *crowd) play(seed uint64, over func() bool) {
	var running sync.WaitGroup
	for i := range producers {
		p := producer{crowd: c, rng: rand.New(rand.NewPCG(seed, uint64(i))), name: fmt.Sprint("p", i)}
		running.Go(func() {
			for round := 0; round < rounds && !over(); round++ {
				p.publish()
				p.administer()
				time.Sleep(roundEvery)
			}
		})
	}
	running.Wait()
}

// submit sends a post, or with commit its commit, and returns a function that
// awaits the answer.
func (c *crowd) submit(p *post, commit bool) (await func() broker.Publish) {
	batch := []broker.Publish{{Options: &broker.PublishOptions{Commit: p.options.Prepare}}}
	if !commit {
		batch[0] = broker.Publish{Count: 2, Options: &p.options}
		for _, body := range p.bodies() {
			batch[0].Bodies = append(binary.BigEndian.AppendUint32(batch[0].Bodies, uint32(len(body))), body...)
		}
	}
	pending := c.node.Submit(p.topic, batch, nil)
	return func() broker.Publish {
		answer := batch[0]
		switch answer.Err = errors.Join(answer.Err, pending.Wait()); {
		case answer.Err != nil:
		case p.options.Prepare != "" && !commit:
			p.prepared = true
		default:
			p.stored, p.id = true, answer.ID
		}
		return answer
	}
}

// A producer shares some topics, and alone consumes, trims and deletes others.
type producer struct {
	*crowd
	rng  *rand.Rand
	name string
	own  []*post
}

func (p *producer) newPost() *post {
	topics := []string{"a", "b", "c", "relaxed", p.name + ".consumed", p.name + ".trimmed", p.name + ".deleted"}
	next := &post{topic: topics[p.rng.IntN(len(topics))], name: fmt.Sprint(p.name, "-", len(p.own)), size: p.rng.IntN(700)}
	next.waived = next.topic == "relaxed"
	switch n := p.rng.IntN(40); {
	case n == 0:
		next.size = largeBytes
	case n < 4:
		next.options.Prepare = next.name
	case n < 20:
		next.options.Dedup = next.name
	}
	p.own = append(p.own, next)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.posts = append(p.posts, next)
	return next
}

// publish sends new posts, commits, and repeats of what is safe to repeat, and
// only then awaits the answers.
func (p *producer) publish() {
	var answers []func() broker.Publish
	for _, old := range p.own {
		if !old.stored && !old.waived && (old.prepared || old.options.Dedup != "") {
			answers = append(answers, p.submit(old, old.prepared))
		}
	}
	for range 5 {
		answers = append(answers, p.submit(p.newPost(), false))
	}
	for _, await := range answers {
		await()
	}
}

func (p *producer) administer() {
	switch p.rng.IntN(8) {
	case 0:
		name := p.name + ".deleted"
		p.remove(name, func() error { return p.node.DeleteTopic(name, nil) })
	case 1:
		name := p.name + ".trimmed"
		p.remove(name, func() error {
			t, err := p.node.Topic(name)
			if err == nil {
				_, err = t.Trim(policy.Position{Kind: policy.Newest}, true)
			}
			return err
		})
	case 2, 3:
		p.consume(p.name + ".consumed")
	}
}

// remove runs a call that deletes a topic's messages.
func (p *producer) remove(topic string, call func() error) {
	err := call()
	for _, old := range p.own {
		if old.topic == topic {
			old.waived, old.gone = true, old.gone || old.stored && err == nil
		}
	}
}

func (p *producer) consume(topic string) {
	pulled, _ := p.pull(topic) // the fault may strike any call
	var receipts []string
	for _, m := range pulled {
		receipts = append(receipts, m.Receipt)
		for _, old := range p.own {
			old.waived = old.waived || strings.HasPrefix(string(m.Body), old.name+"/")
		}
	}
	if t, err := p.node.Topic(topic); err == nil {
		if channel, err := t.Channel("c"); err == nil {
			_, _ = channel.Finish(broker.FinishOptions{Receipts: receipts})
		}
	}
}

func (c *crowd) pull(topic string) ([]broker.Pulled, error) {
	return c.node.Pull(context.Background(), topic, "c", broker.PullOptions{Max: all})
}

// audit returns the promises that a node, started after the crowd, has broken.
func (c *crowd) audit() (broken []string) {
	complain := func(p *post, format string, args ...any) {
		broken = append(broken, fmt.Sprintf("%s of %s %s", p.name, p.topic, fmt.Sprintf(format, args...)))
	}
	for _, p := range c.posts {
		if was := *p; !p.waived && (p.prepared || p.options.Dedup != "") {
			if answer := c.submit(p, p.prepared)(); answer.Err != nil {
				complain(p, "can't be repeated: %v", answer.Err)
			} else if was.stored && (!answer.Duplicate || answer.ID != was.id) {
				complain(p, "is not known as a repeat")
			}
		}
	}
	held, delivered := c.collect()
	for _, p := range c.posts {
		first, second := delivered[p.bodies()[0]], delivered[p.bodies()[1]]
		switch {
		case p.gone && held[p.bodies()[0]]:
			complain(p, "is back")
		case len(first) > 1 || len(second) > 1:
			complain(p, "is there twice")
		case p.waived:
		case p.stored && (len(first) == 0 || len(second) == 0):
			complain(p, "is lost")
		case p.stored && (first[0] != p.id || second[0] != p.id+1):
			complain(p, "has id %v, not %v", first[0], p.id)
		}
	}
	return broken
}

// collect returns the bodies that the logs hold, and the ids under which each
// body is delivered.
func (c *crowd) collect() (held map[string]bool, delivered map[string][]protocol.ID) {
	held, delivered = map[string]bool{}, map[string][]protocol.ID{}
	for _, stats := range c.node.Stats(broker.StatsFilter{}) {
		t, err := c.node.Topic(stats.Name)
		c.must(err)
		messages, _, err := t.Read(policy.Position{Kind: policy.Oldest}, all, nil)
		c.must(err)
		for _, m := range messages {
			held[string(m.Body)] = true
		}
		for more := true; more; {
			pulled, err := c.pull(stats.Name)
			c.must(err)
			for _, m := range pulled {
				delivered[string(m.Body)] = append(delivered[string(m.Body)], m.ID)
			}
			more = len(pulled) > 0
		}
	}
	return held, delivered
}

func (c *crowd) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v\n%s", err, c.log.String())
	}
}
