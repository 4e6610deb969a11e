// Package launch runs NSQ-compatible daemons as child processes, alone or as a
// [Cluster], for tests, benchmarks and demos. It is not a public API.
//
// To run them it relies only on what NSQ's daemons and Millrace's have in common:
// the address flags, and the "listening on" lines that they log at level info.
//
// Invariants: a daemon keeps its addresses across [Daemon.Restart], its log
// takes bounded memory, and on Linux it never outlives the process that
// started it.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// A Listener is one of a daemon's sockets, named as in its log.
type Listener string

// The listeners that a daemon may have.
const (
	TCP    Listener = "TCP"
	HTTP   Listener = "HTTP"
	HTTPS  Listener = "HTTPS"
	Gossip Listener = "GOSSIP"
)

// Flag returns the argument that puts l on addr.
func (l Listener) Flag(addr string) string {
	return "--" + strings.ToLower(string(l)) + "-address=" + addr
}

// Config describes a daemon. Only Path is required.
type Config struct {
	// Path is the program.
	Path string

	// Name stands for the daemon in messages. The default is the program's.
	Name string

	// DataPath is an nsqd's data directory.
	DataPath string

	// Args are flags. They override those that the other fields imply.
	Args []string

	// Listeners are opened on free ports of Host, and awaited. The default is
	// TCP and HTTP. With TCP among them, Host is the broadcast address too.
	Listeners []Listener

	// Host is the IP address to listen on. The default is a new [Loopback].
	Host string

	// Wrapper is a command to run the program under, such as taskset. It must
	// exec the program, or signals will not reach it.
	Wrapper []string

	// Env holds KEY=value pairs to add to the environment.
	Env []string
}

func (c *Config) listeners() []Listener {
	if len(c.Listeners) == 0 {
		return []Listener{TCP, HTTP}
	}
	return slices.Clone(c.Listeners)
}

// A Daemon is a program that has been started. Its methods may be called
// concurrently, except that calls of Restart and Replace must not overlap.
type Daemon struct {
	config Config
	log    *tail
	addrs  map[Listener]string // constant once Start returns

	mu      sync.Mutex
	current *process
}

// Start runs a daemon and returns once all its listeners are open. The context
// limits only that wait. On error, nothing is left running.
func Start(ctx context.Context, c Config) (*Daemon, error) {
	if c.Host == "" {
		c.Host = Loopback()
	}
	c.Listeners = c.listeners()
	d := &Daemon{config: c, log: new(tail)}
	addrs, err := d.start(ctx, nil)
	if err != nil {
		return nil, err
	}
	d.addrs = addrs
	return d, nil
}

// Restart kills the daemon if it is still running, and starts it again on the
// same addresses. Extra flags apply to this run only.
func (d *Daemon) Restart(ctx context.Context, extra ...string) error {
	d.Kill()
	var pinned []string
	for _, l := range d.config.Listeners {
		pinned = append(pinned, l.Flag(d.addrs[l]))
	}
	_, err := d.start(ctx, append(pinned, extra...))
	return err
}

// Replace is like Restart, but from now on runs the program at path.
func (d *Daemon) Replace(ctx context.Context, path string, extra ...string) error {
	d.mu.Lock()
	d.config.Path = path
	d.mu.Unlock()
	return d.Restart(ctx, extra...)
}

// Wipe kills the daemon and empties its data directory, like the loss of a disk.
func (d *Daemon) Wipe() error {
	d.Kill()
	entries, err := os.ReadDir(d.DataPath())
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(d.DataPath(), entry.Name())))
	}
	return err
}

// start runs the program with extra as its last flags, and awaits its listeners.
func (d *Daemon) start(ctx context.Context, extra []string) (map[Listener]string, error) {
	watch := newWatcher(d.config.Listeners)
	p, err := spawn(d.config.command(extra, io.MultiWriter(d.log, watch)))
	if err != nil {
		return nil, fmt.Errorf("launch %s: %w", d.Name(), err)
	}
	d.mu.Lock()
	d.current = p
	d.mu.Unlock()

	select {
	case <-watch.complete:
		return watch.addrs, nil
	case <-p.exited:
		err = errors.New("exited before listening")
		if p.err != nil {
			err = fmt.Errorf("%w: %w", err, p.err)
		}
	case <-ctx.Done():
		p.kill()
		err = fmt.Errorf("not listening yet: %w", ctx.Err())
	}
	return nil, fmt.Errorf("launch %s: %w\n%s", d.Name(), err, d.log.last(errorLogBytes))
}

func (c *Config) command(extra []string, output io.Writer) *exec.Cmd {
	argv := append(slices.Clone(c.Wrapper), c.Path)
	for _, l := range c.Listeners {
		argv = append(argv, l.Flag(anyPort(c.Host)))
		if l == TCP {
			argv = append(argv, "--broadcast-address="+c.Host)
		}
	}
	if c.DataPath != "" {
		argv = append(argv, "--data-path="+c.DataPath)
	}
	argv = slices.Concat(argv, c.Args, extra)

	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(cmd.Environ(), c.Env...)
	cmd.Stdout, cmd.Stderr = output, output
	return cmd
}

// Name returns [Config.Name].
func (d *Daemon) Name() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.config.Name, filepath.Base(d.config.Path))
}

func (d *Daemon) process() *process {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.current
}

// Addr returns the address of l, or "" if l is not among [Config.Listeners].
func (d *Daemon) Addr(l Listener) string { return d.addrs[l] }

// Host returns the IP address that the daemon was told to listen on.
func (d *Daemon) Host() string { return d.config.Host }

// DataPath returns [Config.DataPath].
func (d *Daemon) DataPath() string { return d.config.DataPath }

// PID returns the process id of the latest run.
func (d *Daemon) PID() int { return d.process().cmd.Process.Pid }

// Log returns what the daemon has printed over all its runs, up to the last MiB.
func (d *Daemon) Log() string { return d.log.last(maxLogBytes) }

// Signal sends sig to the daemon.
func (d *Daemon) Signal(sig os.Signal) error { return d.process().cmd.Process.Signal(sig) }

// Exited returns a channel that is closed once the latest run has ended.
func (d *Daemon) Exited() <-chan struct{} { return d.process().exited }

// Wait waits for the latest run to end. Unless its exit status was 0, the error
// wraps an [exec.ExitError], or the context's error if that ended first.
func (d *Daemon) Wait(ctx context.Context) error {
	var err error
	select {
	case <-d.Exited():
		err = d.process().err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("wait for %s: %w", d.Name(), err)
	}
	return nil
}

// Stop sends SIGTERM and waits like [Daemon.Wait]. If the context ends first,
// or the system has no such signal (Windows), the daemon is killed.
func (d *Daemon) Stop(ctx context.Context) error {
	defer d.Kill()
	if !d.process().terminate() {
		return nil
	}
	return d.Wait(ctx)
}

// Kill ends the daemon at once, as a crash would, and waits until it is gone.
// It does nothing if the daemon has already exited.
func (d *Daemon) Kill() { d.process().kill() }
