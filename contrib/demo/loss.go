package main

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/launch"
)

const (
	topic      = "orders"
	channel    = "billing"
	lookupPath = "/lookup?topic=" + topic

	batchSize   = 100 // messages in one MPUB
	maxInFlight = 1000

	pollInterval = 50 * time.Millisecond
)

// surviveLoss shows that a node that is destroyed takes none of the n messages with it.
func surviveLoss(ctx context.Context, c *cluster, n int) error {
	fmt.Printf("\nAsking for three copies of %q\n", topic)
	if err := c.replicate(ctx); err != nil {
		return err
	}

	fmt.Printf("\nPublishing %d messages to %q with go-nsq, a share to each node\n", n, topic)
	for i, node := range c.Nodes {
		if err := publish(ctx, node, n*i/nodeCount, n*(i+1)/nodeCount); err != nil {
			return fmt.Errorf("publish to %s: %w", node.Name(), err)
		}
	}
	if err := c.awaitListed(ctx, lookupPath, c.Nodes); err != nil {
		return err
	}

	victim := c.Nodes[nodeCount-1]
	fmt.Printf("\nKilling %s with SIGKILL, and deleting its data\n", victim.Name())
	c.Remove(victim)
	if err := victim.Wipe(); err != nil {
		return err
	}
	if err := c.awaitListed(ctx, lookupPath, c.Nodes); err != nil {
		return err
	}

	fmt.Printf("\nConsuming with go-nsq, which asks %s where the topic is\n", c.Lookupds[0].Name())
	if err := consume(ctx, c.Lookupds[0], n); err != nil {
		return err
	}
	fmt.Printf("\nAll %d messages arrived.\n", n)
	return nil
}

// replicate sets the topic's policy through each node, so that none hears of it late.
func (c *cluster) replicate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := c.Settle(ctx); err != nil {
		return err
	}
	for _, node := range c.Nodes {
		args := []string{"--address=" + node.Addr(launch.HTTP), "policy", "set", topic, "replicas=3", "--yes"}
		if out, err := exec.CommandContext(ctx, c.program("nsqctl"), args...).CombinedOutput(); err != nil {
			return fmt.Errorf("nsqctl: %w: %s", err, out)
		}
	}
	fmt.Printf("  nsqctl policy set %s replicas=3\n", topic)
	return nil
}

func clientConfig() *nsq.Config {
	config := nsq.NewConfig()
	config.DialTimeout, config.WriteTimeout = patience, patience
	config.LookupdPollInterval = time.Second // a node may be unlisted for a moment on a busy machine
	config.MaxInFlight = maxInFlight
	return config
}

// publish sends the numbers from first up to end, one per message.
func publish(ctx context.Context, node *launch.Daemon, first, end int) error {
	producer, err := nsq.NewProducer(node.Addr(launch.TCP), clientConfig())
	if err != nil {
		return err
	}
	producer.SetLogger(nil, nsq.LogLevelError)
	defer producer.Stop()
	for ; first < end && ctx.Err() == nil; first += batchSize {
		var batch [][]byte
		for number := first; number < min(first+batchSize, end); number++ {
			batch = append(batch, []byte(strconv.Itoa(number)))
		}
		if err := producer.MultiPublish(topic, batch); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// consume waits until the numbers below n have all arrived.
func consume(ctx context.Context, lookupd *launch.Daemon, n int) error {
	consumer, err := nsq.NewConsumer(topic, channel, clientConfig())
	if err != nil {
		return err
	}
	consumer.SetLogger(nil, nsq.LogLevelError)
	arrived := &tally{seen: make([]bool, n), missing: n, byNode: make(map[string]int)}
	consumer.AddHandler(arrived)
	defer func() {
		consumer.Stop()
		<-consumer.StopChan
	}()
	if err := consumer.ConnectToNSQLookupd(lookupd.Addr(launch.HTTP)); err != nil {
		return err
	}
	defer arrived.print()

	missing, progressed := n, time.Now()
	for missing > 0 {
		if ctx.Err() != nil || time.Since(progressed) > patience {
			return fmt.Errorf("%d of %d messages are missing", missing, n)
		}
		time.Sleep(pollInterval)
		if now := arrived.stillMissing(); now < missing {
			missing, progressed = now, time.Now()
		}
	}
	return nil
}

// A tally ticks off numbered messages.
type tally struct {
	mu      sync.Mutex
	seen    []bool
	missing int
	byNode  map[string]int
}

func (t *tally) HandleMessage(m *nsq.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byNode[m.NSQDAddress]++
	if i, err := strconv.Atoi(string(m.Body)); err == nil && i >= 0 && i < len(t.seen) && !t.seen[i] {
		t.seen[i] = true
		t.missing--
	}
	return nil
}

func (t *tally) stillMissing() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.missing
}

func (t *tally) print() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, addr := range slices.Sorted(maps.Keys(t.byNode)) {
		fmt.Printf("  %d from %s\n", t.byNode[addr], addr)
	}
}
