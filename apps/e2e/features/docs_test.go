package features

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// A step is a command in a page's console block, and the output shown for it.
// The command follows "$ ", and goes on over indented lines.
type step struct{ command, output string }

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	consoleStep  = regexp.MustCompile(`(?m)^\$ (.*\n(?: .*\n)*)((?:[^$].*\n)*)`)
	// changing marks a command that cannot be run again to wait for its output.
	changing = regexp.MustCompile(` -(X|d|-data-binary) `)
)

func TestDocumentedCommands(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"bash", "curl", "jq"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
	for _, page := range []string{"guide.md", "patterns.md"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			runPage(t, page, rig.Millrace.NSQD(t, "--msg-timeout=10m"))
		})
	}
	t.Run("patterns.md with the scope cluster", func(t *testing.T) {
		t.Parallel()
		runPage(t, "patterns.md", clusterScoped(t, "*", "--msg-timeout=10m").Nodes...)
	})
}

func runPage(t *testing.T, page string, nodes ...*rig.Daemon) {
	t.Helper()
	sh := shell{dir: t.TempDir(), nodes: nodes}
	for _, s := range readSteps(t, page) {
		if changing.MatchString(s.command) {
			rig.Must(t, sh.run(t.Context(), s))
		} else {
			rig.Eventually(t, func() error { return sh.run(t.Context(), s) })
		}
	}
}

func readSteps(t *testing.T, page string) (steps []step) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", page))
	rig.Must(t, err)
	for _, block := range consoleBlock.FindAllStringSubmatch(string(text), -1) {
		for _, s := range consoleStep.FindAllStringSubmatch(block[1], -1) {
			steps = append(steps, step{s[1], strings.TrimSpace(s[2])})
		}
	}
	if prompts := strings.Count(string(text), "\n$ "); prompts == 0 || len(steps) != prompts {
		t.Fatalf("found %d steps for %d prompts", len(steps), prompts)
	}
	return steps
}

// A shell runs steps, and keeps their variables and functions. Each curl calls the next node.
type shell struct {
	dir   string
	nodes []*rig.Daemon
	calls int
}

func (sh *shell) run(ctx context.Context, s step) error {
	const address = "localhost:4151"
	command := s.command
	if strings.Count(command, "curl ") != strings.Count(command, address) {
		return fmt.Errorf("$ %severy curl must call %s", command, address)
	}
	for ; strings.Contains(command, address); sh.calls++ {
		command = strings.Replace(command, address, sh.nodes[sh.calls%len(sh.nodes)].HTTP, 1)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*rig.Patience)
	defer cancel()
	script := "set -aeo pipefail\n[ ! -e .state ] || . ./.state\n" + command + "{ export -p; declare -f; } > .state"
	cmd := exec.CommandContext(ctx, "bash", "-c", script)
	cmd.Dir, cmd.WaitDelay = sh.dir, rig.Patience
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "CURL_HOME=" + sh.dir, "HOME=" + sh.dir} // no proxy, no .curlrc
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("$ %s%s\n%w", s.command, out, err)
	}
	if got := strings.TrimSpace(string(out)); got != s.output {
		return fmt.Errorf("$ %s%s\nbut the page shows\n%s", s.command, got, s.output)
	}
	return nil
}
