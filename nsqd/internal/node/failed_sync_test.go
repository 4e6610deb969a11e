package node_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
)

// Here a topic's fsync drops messages that got OK by way of the write-ahead log.
func TestDroppedPagesComeBackFromTheirCopies(t *testing.T) {
	const messages = 20
	stop := func(s *script) {
		_ = s.Close() // it may report the failure
		s.die(s.fs.Kill())
	}
	wait := func(s *script) {
		sleep(time.Minute)
		s.die(s.fs.Crash(0))
	}
	for _, tc := range []struct {
		name string
		// The topic's first fsyncs drop pages, and the first reads of copies fail.
		drops, failedReads int64
		killed             bool // before the faults
		then               func(*script)
	}{
		{name: "at a checkpoint", drops: 1, then: wait},
		{name: "at a stop", drops: 1, then: stop},
		{name: "twice at a stop", drops: 2, then: stop},
		{name: "three times at a stop", drops: 3, then: stop},
		{name: "and the copies can't be read at first", drops: 1, failedReads: 2, then: wait},
		{name: "and the copies can't be read at a stop", drops: 1, failedReads: 100, then: stop},
		{name: "after a kill", drops: 1, killed: true, then: wait},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withNode(t, func(t *testing.T, s *script) {
				body := strings.Repeat("m", 60_000) // too much for the write-ahead log's cache
				for range messages {
					must(t, s.publish("t", nil, body).Err)
					must(t, s.publish("other", nil, body).Err)
				}
				if tc.killed {
					s.die(s.fs.Kill())
				}
				var syncs, reads atomic.Int64
				s.fs.SetFault(func(op faultfs.Op) error {
					switch {
					case op.Kind == faultfs.Sync && policy.Match("*/topic-t.d/*.seg", op.Name) && syncs.Add(1) <= tc.drops:
						return faultfs.ErrDropped
					case op.Kind == faultfs.Read && policy.Match("*/wal/*.seg", op.Name) && reads.Add(1) <= tc.failedReads:
						return syscall.EIO
					}
					return nil
				})
				if tc.killed {
					must(t, s.start())
				}
				if tc.then(s); syncs.Load() == 0 || tc.failedReads > 0 && reads.Load() == 0 {
					t.Fatal("the faults never struck")
				}

				must(t, s.start())
				topic, err := s.Topic("t")
				must(t, err)
				held, _, err := topic.Read(policy.Position{Kind: policy.Oldest}, messages, nil)
				if err != nil || len(held) != messages {
					t.Errorf("%d of %d messages are left: %v", len(held), messages, err)
				}
			})
		})
	}
}

func TestRepeatedDeletionIsDurableThoughItFindsNoTopic(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		must(t, s.publish("t", nil, "body").Err)
		must(t, s.publish("other", nil, "body").Err) // or the catalog would go first
		sleep(time.Minute)
		s.fs.Fail(syscall.EIO, faultfs.SyncDir)
		if err := s.DeleteTopic("t", nil); !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v", err)
		}
		s.fs.SetFault(nil)
		if err := s.DeleteTopic("t", nil); !errors.Is(err, broker.ErrTopicNotFound) {
			t.Fatalf("the repeat got %v", err)
		}
		s.die(s.fs.Crash(0))
		must(t, s.start())
		if _, err := s.Topic("t"); err == nil {
			t.Error("the topic is back")
		}
	})
}
