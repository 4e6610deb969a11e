package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

const (
	lookUps     = 200
	lookUpLimit = 20 * time.Millisecond
)

// findInLargeTopic times look-ups in 10 GB, where each message has a key of its own.
func findInLargeTopic(ctx context.Context, s *suite) ([]report.Check, error) {
	return attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) (checks []report.Check, err error) {
		n, err := t.startNSQD(launch.Config{})
		if err != nil {
			return nil, err
		}
		f := batched.with(func(f *flow) { f.size, f.messages = 1000, 10*gigabyte/1000 })
		r, err := f.rig(t, n, withOptions{n.raw(), []string{"key"}})
		if err != nil {
			return nil, err
		}
		if _, err := r.fill(); err != nil {
			return nil, err
		}
		peak, err := procfs.Peak(n.PID())
		if err != nil {
			return nil, err
		}
		label := report.Bytes.Format(float64(r.total*f.size)) + ": "
		checks = append(checks, report.Check{Measure: label + "peak memory", Value: float64(peak), Unit: report.Bytes, Max: 100e6})

		for _, when := range []string{"", ", after kill -9"} {
			if when != "" {
				if _, err := n.crash(backlog{waiting: r.total}); err != nil {
					return checks, err
				}
			}
			byKey, byID, err := n.timeLookUps(r.topicNames[0], r.total)
			if err != nil {
				return checks, err
			}
			checks = append(checks,
				report.Check{Measure: label + "p99 by key" + when, Value: byKey.Seconds(), Unit: report.Seconds, Max: lookUpLimit.Seconds()},
				report.Check{Measure: label + "p99 by id" + when, Value: byID.Seconds(), Unit: report.Seconds, Max: lookUpLimit.Seconds()})
		}
		took, err := n.timeWithoutIndex(r.topicNames[0], r.total)
		return append(checks, report.Check{Measure: label + "first look-up with no index", Value: took.Seconds(), Unit: report.Seconds}), err
	})
}

// timeLookUps finds messages from all over a topic by key, and then by id. It
// returns the 99th percentile of each.
func (n *nsqd) timeLookUps(topic string, total int) (byKey, byID time.Duration, err error) {
	var keys, ids []time.Duration
	for i := range lookUps {
		began := time.Now()
		id, err := n.findOne(fmt.Sprint("topic=", topic, "&key=", i*total/lookUps))
		if err != nil {
			return 0, 0, err
		}
		keys, began = append(keys, time.Since(began)), time.Now()
		if _, err := n.findOne("topic=" + topic + "&id=" + id); err != nil {
			return 0, 0, err
		}
		ids = append(ids, time.Since(began))
	}
	return report.Percentile(keys, 99), report.Percentile(ids, 99), nil
}

// timeWithoutIndex times a look-up in data that has no key index, as an older release's has none.
func (n *nsqd) timeWithoutIndex(topic string, total int) (time.Duration, error) {
	n.Kill()
	indexes, err := filepath.Glob(filepath.Join(n.trial.dir, "topics", "*", "*.key"))
	for i := 0; i < len(indexes) && err == nil; i++ {
		err = os.Remove(indexes[i])
	}
	if err == nil {
		_, err = n.crash(backlog{waiting: total})
	}
	if err != nil {
		return 0, err
	}
	began := time.Now()
	_, err = n.findOne(fmt.Sprint("topic=", topic, "&key=", total/2))
	return time.Since(began), err
}

// findOne follows a search to its end, and returns the id of the one message that it must find.
func (n *nsqd) findOne(query string) (id string, err error) {
	found := 0
	for next := "oldest"; next != ""; {
		reply, err := n.call("GET", "/topic/find?"+query+"&from="+next, "")
		if err != nil {
			return "", err
		}
		var page struct {
			Messages []struct{ ID string }
			Next     string
		}
		if err := json.Unmarshal(reply, &page); err != nil {
			return "", fmt.Errorf("decode /topic/find: %w", err)
		}
		for _, m := range page.Messages {
			id, found = m.ID, found+1
		}
		next = page.Next
	}
	if found != 1 {
		return "", fmt.Errorf("%s found %d messages, want 1", query, found)
	}
	return id, nil
}
