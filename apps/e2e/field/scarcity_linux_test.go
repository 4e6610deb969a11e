package field

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// withMounts returns a wrapper that gives a program mounts of its own, made by
// a script whose $0 is arg. It skips the test where that is not permitted.
func withMounts(t *testing.T, script, arg string) []string {
	t.Helper()
	args := []string{"--user", "--map-root-user", "--mount", "sh", "-c", script + ` && exec "$@"`, arg}
	if out, err := exec.CommandContext(t.Context(), "unshare", append(args, "true")...).CombinedOutput(); err != nil {
		t.Skipf("cannot mount here: %v: %s", err, out)
	}
	return slices.Concat([]string{"unshare"}, args)
}

func TestConnectionsUseUpTheDescriptors(t *testing.T) {
	t.Parallel()
	const descriptors = 64
	node := rig.Millrace.Start(t, "nsqd", launch.Config{
		Args:    []string{"--max-bytes-per-file=1024"},
		Wrapper: []string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, descriptors), "sh"},
	})
	node.Create(t, "t", "c")
	bodies := padded(40, 1024)
	for _, body := range bodies {
		node.Publish(t, "t", body)
	}
	node.Stop(t)
	node.Restart(t) // so that the backlog is not in memory
	c := node.Subscribe(t, "t", "c", 0)

	var crowd []*rig.Conn
	for range descriptors {
		crowd = append(crowd, node.Dial(t))
	}
	node.AwaitLog(t, syscall.EMFILE.Error())
	c.Send(fmt.Sprint("RDY ", len(bodies)))
	c.Sync()
	for _, conn := range crowd {
		conn.Close()
	}
	rig.ExpectSame(t, c.Drain(len(bodies)), bodies)
	node.AwaitChannel(t, "t", "c", rig.Object{"depth": 0, "damaged_count": 0})
}

func TestFullVolume(t *testing.T) {
	t.Parallel()
	const volumeBytes = 2 << 20
	dir := t.TempDir()
	node := rig.Millrace.Start(t, "nsqd", launch.Config{
		Args:    []string{"--data-path=" + dir, "--min-free-bytes=262144"},
		Wrapper: withMounts(t, fmt.Sprintf(`mount -t tmpfs -o size=%d tmpfs "$0"`, volumeBytes), dir),
	})
	volume := fmt.Sprintf("/proc/%d/root%s", node.Process.PID(), dir)
	ballast := filepath.Join(volume, "ballast")
	if err := os.WriteFile(ballast, make([]byte, volumeBytes/2), 0o600); err != nil {
		t.Skipf("cannot reach the node's volume: %v", err)
	}
	node.Create(t, "old", "c")

	const batchSize = 4
	bodies, stored := padded(400, 16<<10), map[string][]string{}
	publish := func(topic string) bool {
		var batch []string
		batch, bodies = bodies[:batchSize], bodies[batchSize:]
		r := node.Post(t, "/mpub?binary=true&topic="+topic, rig.Batch(batch...))
		if r.Status != http.StatusOK {
			r.Fails(http.StatusInsufficientStorage, "DISK_FULL")
			return false
		}
		stored[topic] = append(stored[topic], batch...)
		return true
	}
	for room := true; room; {
		room = publish("old")
	}
	publish("new")
	node.Get(t, "/ping").Is("OK")

	rig.Must(t, os.Remove(ballast))
	node.Await(t, "/stats?format=json", rig.Object{"health": "OK"})
	for _, topic := range []string{"old", "new"} {
		if !publish(topic) {
			t.Fatalf("topic %s is refused although there is room", topic)
		}
		c := node.Subscribe(t, topic, "c", 100)
		rig.ExpectSame(t, c.Drain(len(stored[topic])), stored[topic])
		node.AwaitChannel(t, topic, "c", idle)
	}
	awaitNoLitter(t, volume)
}

func awaitNoLitter(t *testing.T, dir string) {
	t.Helper()
	rig.Eventually(t, func() error {
		return filepath.WalkDir(dir, func(name string, _ os.DirEntry, err error) error {
			if strings.HasSuffix(name, ".tmp") || strings.HasSuffix(name, ".damaged") {
				return errors.New(name + " is left")
			}
			return err
		})
	})
}
