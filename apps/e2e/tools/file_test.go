package tools

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// unzip returns the lines in a directory's gzip files. Unless a kill is allowed
// for, which may interrupt a write, each must read to its end.
func unzip(t *testing.T, dir string, killed bool) (lines []string, files int) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.gz"))
	rig.Must(t, err)
	for _, path := range paths {
		var text []byte
		r, err := gzip.NewReader(strings.NewReader(read(t, path)))
		if err == nil {
			text, err = io.ReadAll(r)
		}
		if err != nil && !killed {
			t.Fatalf("%s: %v", path, err)
		}
		lines = append(lines, strings.Fields(string(text))...)
	}
	return lines, len(paths)
}

func TestToFileKilledWhileRotating(t *testing.T) {
	t.Parallel()
	c, dir, bodies := rig.StartCluster(t, 1, 1), t.TempDir(), rig.Bodies(300)
	node, lookupd := c.Nodes[0], c.Lookupds[0]
	lookupd.Put(t, "/policy?topic=orders&channel=nsq_to_file", `{"requeue_on_disconnect":true}`).OK()
	node.Create(t, "orders", "nsq_to_file")
	lookupd.AwaitProducers(t, "orders", node)
	args := []string{
		"--lookupd-http-address", stoppedDaemon(t).HTTP, "--lookupd-http-address", lookupd.HTTP, "--topic-pattern=^ord",
		"--output-dir", dir, "--gzip", "--rotate-size=300", "--max-in-flight=8", "--sync-interval=50ms",
	}
	depth := func() int64 { return node.Channel(t, "orders", "nsq_to_file").Int("depth") }
	for batch := range slices.Chunk(bodies, 100) {
		node.Publish(t, "orders", batch...)
		rig.Until(t, "the batch waits", func() bool { return depth() >= 100 })
		before := depth()
		p := start(t, rig.Millrace, "nsq_to_file", args...)
		rig.Until(t, "it is under way", func() bool { return depth() < before-40 })
		p.kill()
		node.AwaitChannel(t, "orders", "nsq_to_file", rig.Object{"client_count": 0, "in_flight_count": 0})
	}

	// Whatever the node no longer holds was finished, and must be in a file.
	got, files := unzip(t, dir, true)
	for _, m := range node.Get(t, "/channel/peek?topic=orders&channel=nsq_to_file&limit=1000").JSON().List("messages") {
		got = append(got, m.Text("body"))
	}
	slices.Sort(got)
	rig.ExpectSame(t, slices.Compact(got), bodies)
	if files < 3 {
		t.Errorf("only %d files", files)
	}
}

func TestToFileFinishesOnStop(t *testing.T) {
	t.Parallel()
	node, topic, dir := sharedNode(t), rig.Name(t), t.TempDir()
	path := filepath.Join(dir, topic+".box.%.log")
	rig.Must(t, os.WriteFile(path, []byte("torn"), 0o600))
	node.Publish(t, topic, "a", "b")
	p := start(t, rig.Millrace, "nsq_to_file", "--nsqd-tcp-address", node.TCP, "--topic", topic,
		"--output-dir", dir, "--host-identifier=box", "--datetime-format=%%", "--sync-interval=1h")
	await(t, path, "torn\na\nb\n")
	node.AwaitChannel(t, topic, "nsq_to_file", rig.Object{"in_flight_count": 2})
	p.stop(t)
	node.AwaitChannel(t, topic, "nsq_to_file", drained)
}

func TestToFileMovesClosedFiles(t *testing.T) {
	t.Parallel()
	node, topic, work, out := sharedNode(t), rig.Name(t), t.TempDir(), t.TempDir()
	p := start(t, rig.Millrace, "nsq_to_file", "--nsqd-tcp-address", node.TCP, "--topic", topic,
		"--work-dir", work, "--output-dir", out, "--gzip", "--filename-format=log<REV>", "--max-in-flight=1", "--skip-empty-files")
	for i, body := range []string{"a", "b"} {
		node.Publish(t, topic, body)
		node.AwaitChannel(t, topic, "nsq_to_file", rig.Object{"clients": []rig.Object{{"finish_count": i + 1}}})
		rig.Must(t, p.cmd.Process.Signal(syscall.SIGHUP))
		rig.Until(t, "the file has moved", func() bool {
			left, err := os.ReadDir(work)
			return err == nil && len(left) == 0
		})
	}
	p.stop(t)
	lines, files := unzip(t, out, false)
	equal(t, strings.Join(lines, " "), "a b")
	equal(t, files, 2)
}

func TestToFileGivesBackWhatItCannotWrite(t *testing.T) {
	t.Parallel()
	node, topic := sharedNode(t), rig.Name(t)
	node.Publish(t, topic, "a")
	expect(t, run(t, rig.Millrace, "", "nsq_to_file", "--nsqd-tcp-address", node.TCP, "--topic", topic,
		"--output-dir", rig.File(t, "plain", "")), 1, "not a directory")
	equal(t, node.Subscribe(t, topic, "nsq_to_file", 1).Message().Body, "a")
}
