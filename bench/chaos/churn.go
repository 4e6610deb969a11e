//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/raw"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
)

const (
	churnPause = 100 * time.Millisecond // between rounds
	churnBatch = 20                     // messages through each topic in a round

	// churnNames is how many durable names are used in turn. The cluster
	// remembers a deleted one for a week, by design; ephemeral names never repeat.
	churnNames = 50
)

// churnSlack is how far above its start a daemon may end: a gossip exchange may
// be in progress, Go's runtime keeps some of what it has once needed, the
// storage cache keeps about 1 MiB of blocks for the next publishes, the lasting
// topic may rest with up to 64 KiB each of finished log and of journal, and the
// catalog is rewritten only after 256 KiB of changes.
var churnSlack = usage{goroutines: 2, descriptors: 2, heap: 2 << 20, resident: 8 << 20, disk: (64 + 64 + 256) << 10}

// churn makes and abandons connections, names and topics, and then wants each
// daemon back at what it held after a short warm-up.
func churn(ctx context.Context, s *settings) error {
	c, err := startCluster(ctx, s, layout{nodes: 2, lookupds: 1, args: []string{"--max-bytes-per-file=65536", "--msg-timeout=3s"}})
	if err != nil {
		return err
	}
	defer c.close()

	round := 0
	for ; round < 2*churnNames; round++ {
		if err := c.churnRound(ctx, round); err != nil {
			return errors.Join(err, c.alive())
		}
	}
	before, err := c.baseline(ctx)
	if err != nil {
		return err
	}
	for end := time.Now().Add(s.churn); time.Now().Before(end) && ctxtime.Sleep(ctx, churnPause); round++ {
		if err := c.churnRound(ctx, round); err != nil {
			return errors.Join(err, c.alive())
		}
	}
	if err := c.awaitNamesGone(ctx); err != nil {
		return err
	}

	s.log.Printf("%d rounds in %v", round-2*churnNames, s.churn)
	var leaks error
	for i, d := range c.daemons() {
		var after usage
		leaks = errors.Join(leaks, await(ctx, s.patience, func() (err error) {
			if after, err = d.usage(ctx); err == nil && !after.within(before[i], churnSlack) {
				ctxtime.Sleep(ctx, time.Second) // measuring is not free
				err = fmt.Errorf("%s holds more than at the start", d.Name())
			}
			return err
		}))
		s.log.Printf("%-8s before: %v\n%-8s after:  %v", d.Name(), before[i], d.Name(), after)
	}
	if leaks == nil {
		s.log.Print("churn passed")
	}
	return leaks
}

// baseline measures each daemon once it has come to rest.
func (c *cluster) baseline(ctx context.Context) ([]usage, error) {
	const rest = 10 * time.Second // for finished segments to go
	if err := c.awaitNamesGone(ctx); err != nil {
		return nil, err
	}
	ctxtime.Sleep(ctx, min(rest, c.churn))
	var all []usage
	for _, d := range c.daemons() {
		u, err := d.usage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, u)
	}
	return all, nil
}

// awaitNamesGone waits until no daemon lists more than the lasting topic and
// its lasting channel.
func (c *cluster) awaitNamesGone(ctx context.Context) error {
	return await(ctx, c.patience, func() error {
		for _, d := range c.daemons() {
			var names struct{ Topics, Channels []string }
			if err := errors.Join(d.get(ctx, "/topics", &names), d.get(ctx, "/channels?topic=lasting", &names)); err != nil {
				return err
			}
			if len(names.Topics) != 1 || len(names.Channels) != 1 {
				return fmt.Errorf("%s still lists %.300s", d.Name(), fmt.Sprint(names))
			}
		}
		return nil
	})
}

func (c *cluster) churnRound(ctx context.Context, round int) error {
	node, lookupd := c.nodes[round%len(c.nodes)], c.lookupds[0]
	fleeting := fmt.Sprintf("n%d#ephemeral", round)
	durable := subscription{fmt.Sprint("topic", round%churnNames), "readers"}
	for _, subs := range [][]subscription{
		{{"lasting", "lasting"}, {"lasting", fleeting}},
		{{fleeting, fleeting}},
		{durable},
	} {
		if err := c.passThrough(ctx, node, subs); err != nil {
			return fmt.Errorf("round %d, %v: %w", round, subs, err)
		}
	}

	var visitors crowd
	defer visitors.leave()
	_, policyErr := node.call(ctx, http.MethodPut, "/policy?topic="+durable.topic, `{"retention":"1h"}`)
	_, pubErr := node.call(ctx, http.MethodPost, fmt.Sprintf("/pub?topic=%s&dedup=%d&defer=60000", durable.topic, round), "left behind")
	_, lookupErr := lookupd.call(ctx, http.MethodGet, "/channels?topic="+url.QueryEscape(fleeting), "")
	return errors.Join(policyErr, pubErr, lookupErr,
		visitors.gather(node.Addr(launch.TCP), 1, ""),
		visitors.gather(node.Addr(launch.TCP), 1, magicV2+"PUB lasting\n\x00\x01\x00\x00half"),
		visitors.gather(node.Addr(launch.HTTP), 1, "POST /pub?topic=lasting HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nhalf"),
		visitors.gather(node.Addr(launch.HTTP), 1, "POST /channel/pull?topic=lasting&channel=lasting&wait=5m HTTP/1.1\r\nHost: localhost\r\n\r\n"),
		visitors.gather(node.Addr(launch.Gossip), 1, ""),
		visitors.gather(lookupd.Addr(launch.TCP), 1, magicV1+"PING\n"),
		node.post(ctx, "/topic/delete?topic="+durable.topic),
	)
}

// passThrough subscribes to channels of one topic, publishes a batch, and
// leaves once each channel has delivered it.
func (c *cluster) passThrough(ctx context.Context, node *daemon, subs []subscription) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	template := body.NewTemplate(200)
	var ledgers []*body.Ledger
	for _, s := range subs {
		conn, err := raw.Dial(node.Addr(launch.TCP), raw.Options{Snappy: len(ledgers) > 0})
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.Subscribe(s.topic, s.channel, churnBatch); err != nil {
			return err
		}
		ledger := body.NewLedger(template, churnBatch)
		ledgers = append(ledgers, ledger)
		go func() {
			if err := conn.Consume(ledger.Tally()); !errors.Is(err, net.ErrClosed) {
				cancel()
			}
		}()
	}
	conn, err := raw.Dial(node.Addr(launch.TCP), raw.Options{})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := raw.NewPublisher(conn, template).Publish(subs[0].topic, 0, churnBatch); err != nil {
		return err
	}
	for _, ledger := range ledgers {
		if err := ledger.Wait(ctx, churnBatch); err != nil {
			return err
		}
	}
	return nil
}
