package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// cancelAmongMany measures one cancel among a million deferred messages, each
// with a key of its own.
func cancelAmongMany(ctx context.Context, s *suite) ([]report.Check, error) {
	return attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) ([]report.Check, error) {
		const topic = "reminders"
		held, cancels := t.count(1_000_000), t.count(1000)
		n, err := t.startNSQD(launch.Config{})
		if err != nil {
			return nil, err
		}
		if err := n.declare(topic, "sender"); err != nil {
			return nil, err
		}
		if err := n.deferKeyed(topic, held); err != nil {
			return nil, err
		}
		probe, err := os.Create(filepath.Join(t.dir, "probe"))
		if err != nil {
			return nil, err
		}
		defer probe.Close()

		var took, fsyncs []time.Duration
		for i := range cancels {
			began := time.Now()
			reply, err := n.call(http.MethodPost, fmt.Sprintf("/topic/cancel?topic=%s&key=order-%d", topic, i*(held/cancels)), "")
			if err != nil {
				return nil, err
			} else if strings.TrimSpace(string(reply)) != `{"cancelled":1}` {
				return nil, fmt.Errorf("a cancel was answered with %s", reply)
			}
			took, began = append(took, time.Since(began)), time.Now()
			if _, err := probe.Write(reply); err != nil {
				return nil, err
			}
			if err := probe.Sync(); err != nil {
				return nil, err
			}
			fsyncs = append(fsyncs, time.Since(began))
		}
		limit := 5*time.Millisecond + report.Percentile(fsyncs, 50)
		return []report.Check{{
			Measure: "median cancel by key, among " + report.Count.Format(float64(held)),
			Value:   report.Percentile(took, 50).Seconds(), Unit: report.Seconds, Max: limit.Seconds(),
		}}, t.await(n, backlog{deferred: held - cancels})
	})
}

// deferKeyed defers messages with the keys order-0, order-1 and so on.
func (n *nsqd) deferKeyed(topic string, count int) error {
	const pipelined = 500
	p, err := n.raw().dialPublisher(body.NewTemplate(200))
	if err != nil {
		return err
	}
	for first := 0; first < count; first += pipelined {
		if err := p.DeferEach(uint64(first), min(pipelined, count-first), func(seq uint64) (string, time.Duration) {
			return fmt.Sprint(topic, "?key=order-", seq), time.Hour - time.Duration(seq%1000)*time.Second
		}); err != nil {
			return err
		}
	}
	return n.trial.await(n, backlog{deferred: count})
}
