package conformance

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The limits of the strict nsqd, small enough to test from both sides.
const (
	maxMsgSize   = 100
	maxBodySize  = 500
	maxRdyCount  = 50
	maxConsumers = 2
)

// patient returns flags, and those that let an nsqd wait for a slow auth server
// or lookupd as long as a test would.
func patient(flags ...string) []string {
	return append(flags,
		fmt.Sprint("--http-client-connect-timeout=", rig.Patience), fmt.Sprint("--http-client-request-timeout=", rig.Patience))
}

// plain returns the shared nsqd that has default settings.
func plain(t *testing.T, kit rig.Kit) *rig.Daemon {
	t.Helper()
	return kit.Shared(t, "nsqd")
}

// strict returns the shared nsqd that has low limits and no compression.
func strict(t *testing.T, kit rig.Kit) *rig.Daemon {
	t.Helper()
	return kit.Shared(t, "nsqd",
		fmt.Sprint("--max-msg-size=", maxMsgSize),
		fmt.Sprint("--max-body-size=", maxBodySize),
		fmt.Sprint("--max-rdy-count=", maxRdyCount),
		fmt.Sprint("--max-channel-consumers=", maxConsumers),
		"--max-req-timeout=720h", // so that both kits allow a DPUB the same delay
		"--mem-queue-size=5", "--snappy=false", "--deflate=false")
}

// hasty returns the shared nsqd whose messages are never away for long.
func hasty(t *testing.T, kit rig.Kit) *rig.Daemon {
	t.Helper()
	return kit.Shared(t, "nsqd", "--msg-timeout=500ms", "--max-msg-timeout=1s", "--max-req-timeout=200ms")
}

// lookupd returns the shared nsqlookupd.
func lookupd(t *testing.T, kit rig.Kit) *rig.Daemon {
	t.Helper()
	return kit.Shared(t, "nsqlookupd")
}

// eachDaemon runs test on the shared nsqd and nsqlookupd of each kit.
func eachDaemon(t *testing.T, test func(*testing.T, *rig.Daemon)) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		t.Run("nsqd", func(t *testing.T) { test(t, plain(t, kit)) })
		t.Run("nsqlookupd", func(t *testing.T) { test(t, lookupd(t, kit)) })
	})
}

// clockSlack is how early a timer may seem to fire, as a daemon may read its
// clock once for a whole batch of work.
const clockSlack = 50 * time.Millisecond

// expectWaited checks a lower bound, which no slow machine can break.
func expectWaited(t *testing.T, since time.Time, least time.Duration) {
	t.Helper()
	if waited := time.Since(since); waited < least-clockSlack {
		t.Errorf("happened after %v, want at least %v", waited, least)
	}
}

// expectRecent checks that a time is of this test run, and so in the right unit.
func expectRecent(t *testing.T, what string, at time.Time) {
	t.Helper()
	if time.Since(at).Abs() > time.Hour {
		t.Errorf("%s is %v, want about now", what, at)
	}
}

func expectMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("no match for %s in:\n%s", pattern, text)
	}
}

// expectError expects an error frame that has exactly these bytes.
func expectError(t *testing.T, c *rig.Conn, want string) {
	t.Helper()
	if f := c.Reply(); f.Type != rig.FrameError || f.Data != want {
		t.Fatalf("got %+v, want error %q", f, want)
	}
}

// expectFatal is expectError, and then expects the connection's end.
func expectFatal(t *testing.T, c *rig.Conn, want string) {
	t.Helper()
	expectError(t, c, want)
	c.ExpectClosed()
}

func hostname(t *testing.T) string {
	name, err := os.Hostname()
	rig.Must(t, err)
	return name
}

func bytesOf(n int) string { return strings.Repeat("x", n) }

// on returns the query that names a channel.
func on(topic, channel string) string { return "?topic=" + topic + "&channel=" + channel }

// withBody returns a command and its body as they are sent.
func withBody(line, body string) string { return line + "\n" + rig.Sized(body) }

// onlyClient is the pattern of a channel that has one client.
func onlyClient(client rig.Object) rig.Object { return rig.Object{"clients": []rig.Object{client}} }

// roundTrip checks that c can publish and consume, be messages small or large.
func roundTrip(t *testing.T, c *rig.Conn) (topic string) {
	t.Helper()
	topic = rig.Name(t)
	bodies := []string{"small", strings.Join(rig.Bodies(5000), "\n")}
	c.Sub(topic, "c", 1)
	for _, body := range bodies {
		c.Pub(topic, body)
	}
	rig.ExpectSame(t, c.Drain(len(bodies)), bodies)
	c.Sync()
	return topic
}
