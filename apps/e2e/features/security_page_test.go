package features

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// TestSecurityPage runs the page's steps as they are written, but for the hosts and ports.
func TestSecurityPage(t *testing.T) {
	t.Parallel()
	if version, _ := exec.Command("openssl", "version").Output(); !strings.HasPrefix(string(version), "OpenSSL 3") {
		t.Skip("the page needs OpenSSL 3")
	}
	const host = "127.0.0.1"
	blocks := rig.Blocks(t, "security.md", "sh")
	if len(blocks) != 5 {
		t.Fatalf("the page has %d blocks of commands, and this test knows 5", len(blocks))
	}
	dir := t.TempDir()
	path := filepath.Dir(rig.Millrace.Path(t, "nsqctl")) + ":" + filepath.Dir(rig.Millrace.Path(t, "nsq_tail")) + ":" + os.Getenv("PATH")
	run := func(script string, want ...string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "bash", "-ec", "[ ! -e .state ] || . ./.state\n"+script+"declare -f >.state")
		cmd.Dir, cmd.Env, cmd.WaitDelay = dir, []string{"PATH=" + path, "HOME=" + dir}, rig.Patience // no proxy, no .curlrc
		out, err := cmd.CombinedOutput()
		if err != nil || slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(string(out), text) }) {
			t.Fatalf("%s%s\ngot %v, and want success and %q", script, out, err, want)
		}
	}
	run(strings.NewReplacer("DNS:look1", "IP:"+host, "DNS:node1", "IP:"+host).Replace(strings.Join(blocks[:3], "")))

	var addresses []string // pairs of what the page says and what stands for it
	daemons := strings.Split(blocks[3], "\n\n")
	start := func(line string, listeners ...launch.Listener) *rig.Daemon {
		words := strings.Fields(strings.NewReplacer(addresses...).Replace(line))
		for i, word := range words {
			if _, err := os.Stat(filepath.Join(dir, word)); err == nil {
				words[i] = filepath.Join(dir, word)
			} else if word == "look1" || word == "node1" {
				words[i] = host
			}
		}
		return rig.Millrace.Start(t, words[0], launch.Config{Host: host, Args: words[1:], Listeners: listeners})
	}
	lookupd := start(strings.Replace(daemons[0], "--join look1:5160", "", 1), launch.HTTP, launch.HTTPS, launch.Gossip)
	addresses = []string{"look1:5160", lookupd.Gossip, "look1:4161", lookupd.HTTP, "look1:4162", lookupd.HTTPS}
	node := start(daemons[1], launch.TCP, launch.HTTP, launch.HTTPS, launch.Gossip)
	addresses = append(addresses, "node1:4150", node.TCP, "node1:4152", node.HTTPS)
	here := strings.NewReplacer(addresses...)
	lookupd.AwaitNodes(t, node)
	node.Await(t, "/members", rig.Object{"settled": true, "waiting_for": ""})

	run(here.Replace(blocks[4]), "UNAUTHORIZED", "OK", "first\n")
	lookupd.AwaitProducers(t, "orders", node)
	start(daemons[2], launch.HTTP).Get(t, "/api/topics/orders").JSON().Expect(t, rig.Object{"message_count": 1})

	source := rig.File(t, "main.go", here.Replace(rig.Blocks(t, "security.md", "go")[0]))
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(dir, "client"), source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	run("NSQ_TOKEN=$(token shop) ./client\n", "received over TLS")
}
