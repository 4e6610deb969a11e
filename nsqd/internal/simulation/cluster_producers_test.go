package simulation

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/protocol"
)

var (
	// Consumers leave unread alone until the audit, so it has every order.
	unread = route{"orders", "unread"}
	inTurn = route{"steps", "strict"}
	capped = route{"capped", "c"}
	lossy  = route{"lossy", "c"}
)

var clusterRules = []rule{
	{"*", "", `{"replicas": 3, "dedup_window": "24h"}`},
	{"orders", "mail", `{"max_attempts": 2}`},
	{"orders", "unread", `{"start": "oldest"}`},
	{"payments", "books", `{"start": "oldest"}`},
	{"steps", "strict", `{"order": "strict"}`},
	{"capped", "", `{"max_bytes": "8KiB", "retention": "24h"}`},
	{"capped", "c", `{"start": "oldest"}`},
	{"lossy", "", `{"max_bytes": "8KiB", "on_full": "drop_oldest", "max_age": "3s", "dedup_window": "2s"}`},
	{"lossy", "c", `{"start": "oldest"}`},
}

const (
	maxAttempts      = 2 // of mail
	lossyDedupWindow = 2 * time.Second
	// longDelay outlasts a run.
	longDelay = 30 * time.Minute
)

// traffic is the clients of a cluster, and what they have been told.
type traffic struct {
	*history
	origins map[*batch]*origin
	stamps  map[*message]stamp
	// answeredIn has the tenure of the node that confirmed a claim's last answer.
	answeredIn map[*claim]tenure
	// seen counts events by name, to show what a run has covered.
	seen map[string]int

	clients  sync.WaitGroup
	stopping bool
}

// An origin says when and where a batch was first sent.
type origin struct {
	sent, answered time.Time
	// volume is "" if that is not known. It had reached term.
	volume replica.ID
	term   uint64
	// twice says that a repeat may have been stored in another volume.
	twice bool
}

// A stamp is what a node has given a message.
type stamp struct {
	id   protocol.ID
	time int64 // 0 until it is delivered
}

func newTraffic() traffic {
	return traffic{
		history: newHistory(), origins: map[*batch]*origin{}, stamps: map[*message]stamp{},
		answeredIn: map[*claim]tenure{}, seen: map[string]int{},
	}
}

// addClient has step called after each pause, while a machine is up.
func (c *cluster) addClient(m *machine, pause time.Duration, step func(*rand.Rand, *process)) {
	rng := rand.New(rand.NewPCG(c.rng.Uint64(), 0))
	c.clients.Go(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for c.sleep(upTo(rng, pause)); !c.stopping; c.sleep(upTo(rng, pause)) {
			if m.up() {
				step(rng, m.process)
			}
		}
	})
}

func (c *cluster) stopClients() {
	c.stopping = true
	c.unlocked(c.clients.Wait)
}

func upTo(rng *rand.Rand, d time.Duration) time.Duration {
	return 1 + time.Duration(rng.Int64N(int64(d)))
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// produce makes one publish of any kind.
func (c *cluster) produce(rng *rand.Rand, p *process) {
	n, size := 1+rng.IntN(3), oneOf(rng, 10, 70, 700)
	fresh := func(routes ...route) *batch { return c.newBatch(routes[0].topic, n, size, routes) }
	switch rng.IntN(12) {
	case 0, 1, 2:
		c.publish(p, fresh(mail, unread), broker.PublishOptions{})
	case 3:
		c.publish(p, fresh(mail, unread), broker.PublishOptions{Defer: oneOf(rng, time.Second, 2*time.Second, longDelay)})
	case 4:
		c.publish(p, fresh(inTurn), broker.PublishOptions{})
	case 5:
		c.publish(p, c.newBatch(capped.topic, n, 1000, []route{capped}), broker.PublishOptions{})
	case 6:
		b := fresh(lossy)
		c.waive(b)
		c.publish(p, b, broker.PublishOptions{Dedup: b.messages[0].name}) // for the copies to forget alike
	case 7:
		b := fresh(payments)
		b.dedup = b.messages[0].name
		c.publish(p, b, broker.PublishOptions{Dedup: b.dedup})
	case 8:
		b := fresh(payments)
		b.token, b.refused = b.messages[0].name, true
		c.publish(p, b, broker.PublishOptions{Prepare: b.token})
	default:
		if old := slices.DeleteFunc(slices.Clone(c.batches), func(b *batch) bool { return b.dedup+b.token == "" }); len(old) > 0 {
			c.followUp(oneOf(rng, old...), rng.IntN(4) == 0)
		}
	}
}

func (c *cluster) waive(b *batch) {
	for _, m := range b.messages {
		for _, claim := range m.claims {
			claim.waived = true
		}
	}
}

// send publishes a batch once. What describes it has the name of its first message.
func (c *cluster) send(p *process, b *batch, o broker.PublishOptions) broker.Publish {
	if name := b.messages[0].name; o.Commit+o.Abort == "" {
		o.Keys, o.Headers = []string{name}, map[string][]string{"batch": {name}}
	}
	publish := b.publish(&o)
	publish[0].Err = c.call(p, func() error {
		if c.hasty {
			pending := p.Submit(b.topic, publish, nil)
			c.processes.Go(func() { _ = pending.Wait() })
		} else {
			p.Publish(b.topic, publish)
		}
		return publish[0].Err
	})
	return publish[0]
}

func inDoubt(err error) bool {
	return errors.Is(err, errNoAnswer) || errors.Is(err, broker.ErrUnknownOutcome)
}

// publish sends a batch for the first time.
func (c *cluster) publish(p *process, b *batch, o broker.PublishOptions) {
	led, own := p.tenure()
	from := &origin{sent: time.Now()}
	c.origins[b], b.due = from, time.Now().Add(o.Defer)
	result := c.send(p, b, o)
	if _, still := p.tenure(); still == own || still == "" && result.Err != nil {
		from.volume, from.term = own, led[own]
	}
	from.answered = time.Now()
	switch err := result.Err; {
	case inDoubt(err):
		c.seen["in doubt"]++
	case err != nil:
		c.seen["refused"]++
		if b.refused, b.dedup = true, ""; b.stored.made() {
			c.violatef("%s was delivered, and then refused: %v", b.messages[0].name, err)
		}
		if b.token != "" {
			b.aborted = onDisk()
		}
		if !slices.ContainsFunc(refusals, func(cause error) bool { return errors.Is(err, cause) }) {
			c.violatef("%s was refused for no good cause: %v", b.messages[0].name, err)
		}
	case b.token != "":
		b.prepared = onDisk()
	default:
		c.seen["acknowledged"]++
		b.stored = onDisk()
		for i, m := range b.messages {
			c.checkStamp(m, stamp{id: result.ID + protocol.ID(i)})
		}
	}
}

var refusals = []error{broker.ErrNoLeader, broker.ErrTopicFull, broker.ErrDiskFull, broker.ErrClosed}

// followUp repeats a publish with a dedup id, or ends a transaction. Both hold
// only within a volume, so it asks whichever node leads that now.
func (c *cluster) followUp(b *batch, abort bool) {
	from := c.origins[b]
	for _, p := range c.running() {
		led, own := p.tenure()
		if term, leads := led[from.volume]; !leads || term < from.term || !p.hasPart(b.topic, from.volume) {
			continue
		}
		if own != from.volume {
			c.seen["followed up after a failover"]++
		}
		complaint, openings := "", p.openings(from.volume)
		if b.dedup != "" {
			complaint = c.repeat(p, b)
		} else {
			complaint = c.endTransaction(p, b, abort)
		}
		if complaint == "" {
			return
		}
		// The volume may have been on its way to another node, even if it has stayed.
		c.sleep(time.Millisecond)
		if now, _ := p.tenure(); !p.ended.Load() && now[from.volume] == led[from.volume] &&
			p.openings(from.volume) == openings && p.hasPart(b.topic, from.volume) {
			c.violatef("%s, on %s in volume %s: %s", b.messages[0].name, p.id, from.volume, complaint)
		}
		return
	}
}

func (p *process) openings(volume replica.ID) int {
	for _, v := range p.Replicas().Volumes() {
		if v.ID == volume {
			return v.Openings
		}
	}
	return 0
}

func (p *process) hasPart(topic string, volume replica.ID) bool {
	return slices.ContainsFunc(p.Stats(broker.StatsFilter{Topic: topic}), func(t broker.TopicStats) bool {
		return slices.ContainsFunc(t.Parts, func(part broker.PartStats) bool { return part.Volume == string(volume) })
	})
}

func (c *cluster) repeat(p *process, b *batch) (complaint string) {
	from := c.origins[b]
	if from.twice {
		return ""
	}
	stored := b.stored.made()
	from.twice = true
	result := c.send(p, b, broker.PublishOptions{Dedup: b.dedup})
	if result.Err != nil {
		from.twice = inDoubt(result.Err)
		return ""
	}
	if b.stored, from.twice = onDisk(), !result.Duplicate; stored && from.twice {
		return "its dedup id was forgotten"
	}
	return ""
}

// endTransaction never follows a commit with an abort, nor an abort with a commit
// unless the abort was answered.
func (c *cluster) endTransaction(p *process, b *batch, abort bool) (complaint string) {
	known := b.prepared.made() || b.stored.made()
	switch {
	case b.aborted.made():
		if c.send(p, b, broker.PublishOptions{Commit: b.token}).Err == nil {
			c.violatef("%s was aborted or refused, and now is committed", b.token)
		}
	case b.refused && (abort || !known):
		if b.prepared = (promise{}); c.send(p, b, broker.PublishOptions{Abort: b.token}).Err == nil && known {
			b.aborted = onDisk()
		}
	default:
		b.refused = false
		if err := c.send(p, b, broker.PublishOptions{Commit: b.token}).Err; err == nil {
			c.seen["committed"]++
			b.stored = onDisk()
		} else if errors.Is(err, broker.ErrNoTransaction) {
			return "its transaction was forgotten"
		}
	}
	return ""
}
