package tools

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) {
	// No test may reach a cluster, or use a token, of whoever runs it.
	os.Unsetenv("NSQCTL_ADDRESS")
	os.Unsetenv("NSQCTL_TOKEN")
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	rig.Main(m)
}

// retryAtOnce makes a consuming tool retry a failed message without delay.
var retryAtOnce = []string{"--consumer-opt=default_requeue_delay,0s", "--consumer-opt=max_backoff_duration,0s"}

// patience returns flags that lift a tool's short time limits, for a slow machine.
func patience(program string) (flags []string) {
	for _, option := range []string{"dial_timeout,30s", "write_timeout,30s"} {
		if strings.HasPrefix(program, "nsq_t") {
			flags = append(flags, "--consumer-opt="+option)
		}
		if strings.HasSuffix(program, "to_nsq") {
			flags = append(flags, "--producer-opt="+option)
		}
	}
	if slices.Contains([]string{"nsq_stat", "nsq_to_file", "nsq_to_http"}, program) {
		flags = append(flags, "--http-client-connect-timeout=30s", "--http-client-request-timeout=30s")
	}
	return flags
}

// run runs a tool to its end.
func run(t *testing.T, kit rig.Kit, stdin, program string, args ...string) rig.Result {
	t.Helper()
	return kit.Pipe(t, stdin, program, append(patience(program), args...)...)
}

// drained matches a channel that holds nothing.
var drained = rig.Object{"depth": 0, "in_flight_count": 0, "deferred_count": 0}

func sharedNode(t *testing.T) *rig.Daemon { return rig.Millrace.Shared(t, "nsqd") }

// A process is a tool that runs until it is told to stop, or the test ends.
type process struct {
	cmd            *exec.Cmd
	stdin          io.Writer
	stdout, stderr string // file names
	exited         chan struct{}
}

func start(t *testing.T, kit rig.Kit, program string, args ...string) *process {
	t.Helper()
	dir := t.TempDir()
	p := &process{
		cmd:    exec.Command(kit.Path(t, program), append(patience(program), args...)...),
		stdout: filepath.Join(dir, "out"), stderr: filepath.Join(dir, "err"), exited: make(chan struct{}),
	}
	create := func(path string) *os.File {
		f, err := os.Create(path)
		rig.Must(t, err)
		t.Cleanup(func() { f.Close() })
		return f
	}
	p.cmd.Stdout, p.cmd.Stderr = create(p.stdout), create(p.stderr)
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // the status is in ProcessState
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("%s logged:\n%s", program, read(t, p.stderr))
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

func (p *process) wait(t *testing.T) rig.Result {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * rig.Patience): // go-nsq itself may wait for one Patience
		t.Fatal("it has not exited")
	}
	return rig.Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: read(t, p.stdout), Stderr: read(t, p.stderr)}
}

func (p *process) terminate(t *testing.T) rig.Result {
	t.Helper()
	rig.Must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	return p.wait(t)
}

// stop expects a clean exit on SIGTERM.
func (p *process) stop(t *testing.T) rig.Result {
	t.Helper()
	return expect(t, p.terminate(t), 0)
}

// await waits until one of the process's outputs holds text.
func await(t *testing.T, output, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if got := read(t, output); !strings.Contains(got, text) {
			return fmt.Errorf("no %q in %q", text, got)
		}
		return nil
	})
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(text)
}

// expect checks an exit status, and that the output holds some texts. Any run of
// white space counts as one space, so a text can be a row of a table.
func expect(t *testing.T, r rig.Result, code int, texts ...string) rig.Result {
	t.Helper()
	if r.Code != code {
		t.Fatalf("exit status %d, want %d\n%s%s", r.Code, code, r.Stdout, r.Stderr)
	}
	output := strings.Join(strings.Fields(r.Stdout+r.Stderr), " ")
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Fatalf("no %q in:\n%s%s", text, r.Stdout, r.Stderr)
		}
	}
	return r
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

// stoppedDaemon returns the addresses of a daemon that has gone.
func stoppedDaemon(t *testing.T) *rig.Daemon {
	t.Helper()
	d := rig.Millrace.Lookupd(t)
	d.Stop(t)
	return d
}
