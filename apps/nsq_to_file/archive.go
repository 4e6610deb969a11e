package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/tool"
)

const (
	// retryInterval is the wait after a failure to connect at the start.
	retryInterval = 5 * time.Second
	// stoppingSyncInterval replaces --sync-interval during a stop, which ends
	// only when the last messages to arrive have been finished.
	stoppingSyncInterval = 20 * time.Millisecond
)

// A delivery is a message, and whether more can come before it is finished.
type delivery struct {
	*nsq.Message
	starved bool
}

// archive writes one topic until ctx ends or a file fails.
func (a *archiver) archive(ctx context.Context, topic string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	deliveries, consumed := make(chan delivery), make(chan struct{})
	go func() {
		defer close(consumed)
		a.consume(ctx, topic, deliveries)
	}()

	w := &writer{layout: &a.layout, topic: topic, log: a.program.Log}
	tick := time.NewTicker(a.syncInterval)
	defer tick.Stop()
	var err error
	for stopping := ctx.Done(); err == nil; {
		select {
		case d := <-deliveries:
			err = w.write(d.Message, time.Now())
			if err == nil && (d.starved || len(w.pending) >= a.source.MaxInFlight) {
				err = w.sync()
			}
		case <-tick.C:
			if err = w.sync(); err == nil && stopping != nil {
				err = w.rotate(time.Now(), !a.skipEmpty)
			}
		case <-hangups:
			err = w.close()
		case <-stopping:
			stopping = nil
			tick.Reset(stoppingSyncInterval)
		case <-consumed:
			if err = w.close(); err == nil {
				return nil
			}
		}
	}

	stop()
	w.abandon()
	for {
		select {
		case d := <-deliveries:
			giveBack(d.Message)
		case <-consumed:
			return fmt.Errorf("archive %s: %w", topic, err)
		}
	}
}

// consume passes on a topic's messages until ctx ends. An nsqd that is down at
// the start delays this topic, and stops no other.
func (a *archiver) consume(ctx context.Context, topic string, deliveries chan<- delivery) {
	sub := tool.Subscription{Topic: topic, Channel: a.channel, Handle: func(c *nsq.Consumer, m *nsq.Message) error {
		m.DisableAutoResponse()
		deliveries <- delivery{m, c.IsStarved()}
		return nil
	}}
	for {
		err := a.source.Consume(ctx, sub)
		if err == nil {
			return
		}
		a.program.Log.Error("cannot consume", "topic", topic, "error", err, "retry_in", retryInterval)
		if !tool.Sleep(ctx, retryInterval) {
			return
		}
	}
}
