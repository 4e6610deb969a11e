// Nsq_stat prints a channel's figures at intervals. Its flags are described in
// docs/tools.md.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
)

const about = `Prints a channel's rates and depth at intervals, summed over its nodes.

  nsq_stat --lookupd-http-address=localhost:4161 --topic=orders --channel=billing`

const (
	header = `------rate------+----------------depth----------------+--------------metadata---------------
ingress  egress |   total     mem    disk inflt   def |     req     t-o         msgs clients`
	pollsPerHeader = 25
)

type watcher struct {
	program         *tool.Program
	timeouts        *tool.Timeouts
	topic, channel  string
	nsqds, lookupds tool.List
	interval        time.Duration
	count           int
}

func main() {
	p := tool.New("nsq_stat", about)
	w := &watcher{program: p, timeouts: p.TimeoutFlags(fleet.DefaultRequestTimeout)}
	p.Flags.StringVar(&w.topic, "topic", "", "`name` of the topic; required")
	p.Flags.StringVar(&w.channel, "channel", "", "`name` of the channel; required")
	p.Flags.Var(&w.nsqds, "nsqd-http-address", "`host:port` or URL of an nsqd to ask; repeatable")
	p.Flags.Var(&w.lookupds, "lookupd-http-address", "`host:port` or URL of an nsqlookupd that finds the nsqds; repeatable")
	tool.DurationVar(p.Flags, &w.interval, "interval", 2*time.Second, "time between rows")
	p.Flags.IntVar(&w.count, "count", 0, "exit after this many rows (default never)")
	p.Main(w.run)
}

func (w *watcher) check() error {
	if tool.Given(w.program.Flags, "count") && w.count <= 0 {
		return tool.Positive("count", w.count)
	}
	return cmp.Or(
		tool.Names("topic", w.topic),
		tool.Names("channel", w.channel),
		tool.OneOf("nsqd-http-address", w.nsqds, "lookupd-http-address", w.lookupds),
		tool.Positive("interval", w.interval),
		w.timeouts.Check(),
	)
}

func (w *watcher) run(ctx context.Context) error {
	if err := w.check(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	client := w.program.Fleet(*w.timeouts)
	defer client.Close()
	tick := time.NewTicker(w.interval)
	defer tick.Stop()

	var before fleet.Channel
	var beforeAt time.Time
	for poll := 0; ; poll++ {
		at := time.Now()
		current, err := w.poll(ctx, client)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		if poll%pollsPerHeader == 0 {
			fmt.Println(header)
		}
		if poll > 0 {
			// Whole intervals, so that a timer's jitter does not turn 50 into 49.
			fmt.Println(row(before, current, max(w.interval, at.Sub(beforeAt).Round(w.interval))))
			if poll == w.count {
				return nil
			}
		}
		before, beforeAt = current, at
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
	}
}

// poll sums the channel over all its nodes. One lookupd is enough, but a sum
// that lacked a node would mislead.
func (w *watcher) poll(ctx context.Context, client *fleet.Client) (fleet.Channel, error) {
	nodes := fleet.At(w.nsqds...)
	if len(w.lookupds) > 0 {
		cluster, err := client.Discover(ctx, fleet.Seeds{Lookupds: w.lookupds})
		if err != nil {
			return fleet.Channel{}, fmt.Errorf("find the nodes: %w", err)
		}
		nodes = cluster.Holding(w.topic)
	}
	stats := client.Gather(ctx, nodes, fleet.Filter{Topic: w.topic, Channel: w.channel})
	if err := stats.Failures().Err(); err != nil {
		return fleet.Channel{}, fmt.Errorf("get stats: %w", err)
	}
	sum, found := fleet.Sum(stats).Channel(w.topic, w.channel)
	if !found {
		return sum, fmt.Errorf("no node has a channel %s of topic %s", w.channel, w.topic)
	}
	return sum, nil
}

func row(before, now fleet.Channel, elapsed time.Duration) string {
	var ingress, egress int64
	if arrived := now.Messages - before.Messages; arrived >= 0 { // else a node restarted or left
		ingress = int64(float64(arrived) / elapsed.Seconds())
		egress = int64(float64(arrived-(now.Depth-before.Depth)) / elapsed.Seconds())
	}
	return fmt.Sprintf("%7d %7d | %7d %7d %7d %5d %5d | %7d %7d %12d %7d", ingress, egress,
		now.Depth, now.Depth-now.BackendDepth, now.BackendDepth, now.InFlight, now.Deferred,
		now.Requeued, now.TimedOut, now.Messages, now.ClientCount)
}
