package tcp

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

func newNodeOn(t *testing.T, disk *faultfs.FS) *testNode {
	check(t, disk.Mkdir("data"))
	check(t, disk.SyncDir("/"))
	return newNode(t, func(_ *Config, o *node.Options) { o.FS = disk })
}

// pipeline sends commands in the background, and counts those that have been read.
func (c *client) pipeline(commands []string) (read *atomic.Int64) {
	read = new(atomic.Int64)
	go func() {
		for _, command := range commands {
			if _, err := io.WriteString(c, command); err != nil {
				return
			}
			read.Add(1)
		}
	}()
	return read
}

func TestConnectionReadsOnWhilePublishesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bodyBytes, limit = 256 << 10, maxWaitingBytes / (256 << 10)
		disk, gate := faultfs.New(), make(chan struct{})
		c := newNodeOn(t, disk).dial(t)
		onLogSync(disk, func() error { <-gate; return nil })
		var commands []string
		for range 2 * limit {
			commands = append(commands, pub("t", strings.Repeat("m", bodyBytes)))
		}
		read := c.pipeline(append(commands, "BAD\n"))
		synctest.Wait()
		if n := read.Load(); n < limit || n > limit+2 {
			t.Errorf("%d publishes were read during one fsync, want about %d", n, limit)
		}
		close(gate)
		for range commands {
			c.expect("OK")
		}
		c.expect("E_INVALID")
	})
}

func TestNothingIsAnsweredBehindAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.New()
		c := newNodeOn(t, disk).dial(t)
		disk.SetFault(func(op faultfs.Op) error {
			if op.Kind == faultfs.Sync && strings.Contains(op.Name, "topic-bad") {
				return syscall.EIO
			}
			return nil
		})
		c.pipeline([]string{pub("good", "1") + pub("bad", "2") + pub("good", "3") + "BAD\n"})
		c.expect("OK")
		c.expectEOF()
	})
}

func TestPowerCutLosesNoPipelinedPublishThatGotOK(t *testing.T) {
	const publishes, topics = 60, 4
	topicOf := func(i int) string { return fmt.Sprint("t", i%topics) }
	var commands []string
	for i := range publishes {
		commands = append(commands, pub(topicOf(i), fmt.Sprint(i)))
	}
	for cut, answered := 0, 0; answered < publishes; cut += 3 {
		synctest.Test(t, func(t *testing.T) {
			disk := faultfs.New()
			c := newNodeOn(t, disk).dial(t)
			disk.CutAt(disk.Ops() + cut)
			for answered = 0; answered < publishes; answered++ {
				if answered%10 == 0 {
					c.pipeline([]string{strings.Join(commands[answered:answered+10], "")})
				}
				if frameType, _, err := c.readFrame(); err != nil || frameType != protocol.FrameResponse {
					break
				}
			}
			c.Close()
			restarted := newNodeOn(t, disk.Crash(uint64(cut%2*cut))).broker
			for i := range answered {
				topic, err := restarted.Topic(topicOf(i))
				check(t, err)
				held, _, err := topic.Read(policy.Position{Kind: policy.Oldest}, publishes, nil)
				if place := i / topics; err != nil || place >= len(held) || string(held[place].Body) != fmt.Sprint(i) {
					t.Fatalf("cut at operation %d: publish %d got OK, and is not in its place (%v)", cut, i, err)
				}
			}
		})
		if t.Failed() {
			return
		}
	}
}
