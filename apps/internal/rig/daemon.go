package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/pkg/launch"
)

// Gossip, among a daemon's flags, makes it gossip on a free port. A --join flag
// implies it.
const Gossip = "--gossip-address"

// shownLogBytes is how much of a daemon's log a failed test shows.
const shownLogBytes = 16 << 10

// A Daemon is a running nsqd, nsqlookupd or nsqadmin. It embeds its plain HTTP API.
type Daemon struct {
	API
	Process *launch.Daemon

	// The addresses that it listens on, or "".
	TCP, HTTP, HTTPS, Gossip string

	// DataPath is an nsqd's data directory.
	DataPath string

	program string
	users   sync.Map // the tests that share it
}

// NSQD starts an nsqd on a new data directory, unless the flags name one. Write
// each flag as one word, --name=value. With --tls-cert it serves HTTPS too.
func (k Kit) NSQD(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	return k.Start(t, "nsqd", launch.Config{Args: flags})
}

// Lookupd starts an nsqlookupd.
func (k Kit) Lookupd(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	return k.Start(t, "nsqlookupd", launch.Config{Args: flags})
}

// Admin starts an nsqadmin.
func (k Kit) Admin(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	return k.Start(t, "nsqadmin", launch.Config{Args: flags, Listeners: []launch.Listener{launch.HTTP}})
}

// Start starts a daemon, and kills it when the test ends. It fills in c.Path,
// and c.Listeners if that is empty.
func (k Kit) Start(t testing.TB, program string, c launch.Config) *Daemon {
	t.Helper()
	return k.startWith(t, launch.Start, program, c)
}

// A launcher is [launch.Start], or a method that adds a member to a cluster.
type launcher func(context.Context, launch.Config) (*launch.Daemon, error)

func (k Kit) startWith(t testing.TB, run launcher, program string, c launch.Config) *Daemon {
	t.Helper()
	c.Path = k.Path(t, program)
	d, err := start(run, program, c, t.TempDir())
	Must(t, err)
	t.Cleanup(func() {
		if err := d.end(); err != nil {
			t.Error(err)
		}
		d.showLogIfFailed(t)
	})
	return d
}

// shared maps a command line to the function that starts its daemon once.
var shared sync.Map

// Shared returns the daemon that all tests asking for this command line share.
// Keep to topics from [Name], and neither stop nor reconfigure it.
func (k Kit) Shared(t testing.TB, program string, flags ...string) *Daemon {
	t.Helper()
	c := launch.Config{Path: k.Path(t, program), Args: flags}
	once, _ := shared.LoadOrStore(fmt.Sprintf("%q", append([]string{c.Path}, flags...)), sync.OnceValues(func() (*Daemon, error) {
		if scratch == "" {
			return nil, errNoMain
		}
		dir, err := os.MkdirTemp(scratch, "data")
		if err != nil {
			return nil, err
		}
		return start(launch.Start, program, c, dir)
	}))
	d, err := once.(func() (*Daemon, error))()
	Must(t, err)
	if _, again := d.users.LoadOrStore(t, true); !again {
		t.Cleanup(func() { d.showLogIfFailed(t) })
	}
	return d
}

func stopShared() error {
	var errs []error
	for _, once := range shared.Range {
		if d, err := once.(func() (*Daemon, error))(); err == nil {
			if err := d.end(); err != nil {
				errs = append(errs, fmt.Errorf("shared %w", err))
			}
		}
	}
	return errors.Join(errs...)
}

func start(run launcher, program string, c launch.Config, dataPath string) (*Daemon, error) {
	if c.Listeners == nil {
		c.Listeners = listenersFor(c.Args)
	}
	c.Args = slices.DeleteFunc(slices.Clone(c.Args), func(arg string) bool { return arg == Gossip })
	if program == "nsqd" {
		given, _ := flagValue(c.Args, "--data-path")
		c.DataPath = cmp.Or(given, dataPath)
	}
	// A program built with -race otherwise lingers for a second at exit.
	c.Env = append([]string{"GORACE=atexit_sleep_ms=0"}, c.Env...)

	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	p, err := run(ctx, c)
	if err != nil {
		return nil, err
	}
	return &Daemon{
		API:      NewAPI(p.Addr(launch.HTTP), nil),
		Process:  p,
		TCP:      p.Addr(launch.TCP),
		HTTP:     p.Addr(launch.HTTP),
		HTTPS:    p.Addr(launch.HTTPS),
		Gossip:   p.Addr(launch.Gossip),
		DataPath: p.DataPath(),
		program:  program,
	}, nil
}

// listenersFor returns the listeners that a daemon opens when given flags.
func listenersFor(flags []string) []launch.Listener {
	listeners := []launch.Listener{launch.TCP, launch.HTTP}
	if _, ok := flagValue(flags, "--tls-cert"); ok {
		listeners = append(listeners, launch.HTTPS)
	}
	_, gossips := flagValue(flags, Gossip)
	if _, joins := flagValue(flags, "--join"); gossips || joins {
		listeners = append(listeners, launch.Gossip)
	}
	return listeners
}

// flagValue returns the last value that flags give to name.
func flagValue(flags []string, name string) (value string, ok bool) {
	for _, flag := range slices.Backward(flags) {
		if key, value, _ := strings.Cut(flag, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// end kills the daemon, and reports whether it ever crashed or met a data race.
func (d *Daemon) end() error {
	d.Kill()
	log := d.Log()
	for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
		if at := strings.Index(log, sign); at >= 0 {
			return fmt.Errorf("%s went wrong:\n%s", d, log[at:min(len(log), at+shownLogBytes)])
		}
	}
	return nil
}

func (d *Daemon) showLogIfFailed(t testing.TB) {
	if t.Failed() {
		log := d.Log()
		t.Logf("end of the log of %s:\n%s", d, log[max(0, len(log)-shownLogBytes):])
	}
}

// String names the daemon in messages.
func (d *Daemon) String() string { return d.program + " at " + d.HTTP }

// Log returns what the daemon has printed, over all its runs.
func (d *Daemon) Log() string { return d.Process.Log() }

// AwaitLog waits until the daemon has printed text.
func (d *Daemon) AwaitLog(t testing.TB, text string) {
	t.Helper()
	Until(t, fmt.Sprintf("%s logs %q", d, text), func() bool { return strings.Contains(d.Log(), text) })
}

// Kill ends the daemon as a crash would.
func (d *Daemon) Kill() { d.Process.Kill() }

// Signal sends the daemon a signal.
func (d *Daemon) Signal(t testing.TB, sig os.Signal) {
	t.Helper()
	Must(t, d.Process.Signal(sig))
}

// Stop sends SIGTERM and expects exit status 0.
func (d *Daemon) Stop(t testing.TB) {
	t.Helper()
	Must(t, d.Process.Stop(patiently(t)))
}

// AwaitExit expects the daemon to exit by itself, with status 0.
func (d *Daemon) AwaitExit(t testing.TB) {
	t.Helper()
	Must(t, d.Process.Wait(patiently(t)))
}

// Restart kills the daemon if it is running, and starts it on the same
// addresses and data. Extra flags apply to this run only.
func (d *Daemon) Restart(t testing.TB, extra ...string) {
	t.Helper()
	Must(t, d.Process.Restart(patiently(t), extra...))
}

// Replace is like Restart, but from now on runs the program of another kit.
func (d *Daemon) Replace(t testing.TB, with Kit, extra ...string) {
	t.Helper()
	path := with.Path(t, d.program)
	Must(t, d.Process.Replace(patiently(t), path, extra...))
}

func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Port returns the port of host:port, or -1 for any other address.
func Port(addr string) int {
	_, port, _ := net.SplitHostPort(addr)
	if n, err := strconv.Atoi(port); err == nil {
		return n
	}
	return -1
}

// network tells a unix socket's path from host:port.
func network(addr string) string {
	if Port(addr) < 0 {
		return "unix"
	}
	return "tcp"
}
