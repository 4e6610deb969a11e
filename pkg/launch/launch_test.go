package launch

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// roleVariable makes the test program play a child instead of running tests.
const roleVariable = "LAUNCH_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "":
		m.Run()
	case "daemon":
		playDaemon()
	case "parent":
		d, err := Start(context.Background(), child("daemon"))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Addr(TCP))
		time.Sleep(time.Minute)
	case "mute":
		time.Sleep(time.Minute)
	case "broken":
		log.Fatal("no such data path")
	}
}

func playDaemon() {
	addrs := map[Listener]*string{TCP: flag.String("tcp-address", "", ""), HTTP: flag.String("http-address", "", "")}
	flag.String("broadcast-address", "", "")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for name, addr := range addrs {
		l, err := net.Listen("tcp", *addr)
		if err != nil {
			log.Fatal(err)
		}
		defer l.Close()
		log.Printf("INFO: %s: listening on %s", name, l.Addr())
	}
	<-ctx.Done()
	log.Print("bye")
}

func child(role string) Config {
	return Config{Path: os.Args[0], Env: []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0"}}
}

func TestLifecycle(t *testing.T) {
	t.Parallel()
	d, err := Start(t.Context(), child("daemon"))
	if err != nil {
		t.Fatal(err)
	}
	defer d.Kill()

	d.Kill()
	if _, ok := errors.AsType[*exec.ExitError](d.Wait(t.Context())); !ok {
		t.Error("Wait after Kill returned no exit error")
	}
	if err := d.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, l := range []Listener{TCP, HTTP} {
		if n := strings.Count(d.Log(), "listening on "+d.Addr(l)+"\n"); n != 2 {
			t.Errorf("%s was announced %d times, want once per run:\n%s", d.Addr(l), n, d.Log())
		}
	}
	if err := d.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	if runtime.GOOS != "windows" && !strings.HasSuffix(d.Log(), "bye\n") {
		t.Errorf("no clean stop:\n%s", d.Log())
	}
}

func TestStartFails(t *testing.T) {
	t.Parallel()
	if _, err := Start(t.Context(), child("broken")); err == nil || !strings.Contains(err.Error(), "no such data path") {
		t.Errorf("early exit: got %v, want the daemon's last words", err)
	}
	if _, err := Start(t.Context(), Config{Path: t.TempDir() + "/absent"}); err == nil {
		t.Error("a missing program started")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(ctx, child("mute")); !errors.Is(err, context.Canceled) {
		t.Errorf("silent daemon: got %v, want the context's error", err)
	}
}

func TestDiesWithParent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	t.Parallel()
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), child("parent").Env...)
	out, err := parent.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	addr, _ := bufio.NewReader(out).ReadString('\n')
	conn, err := net.Dial("tcp", strings.TrimSpace(addr))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	_ = parent.Process.Kill()
	_ = parent.Wait()
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the daemon outlived its parent")
	}
}

func TestLoopbackIsDistinct(t *testing.T) {
	seen := map[string]bool{}
	for range 600 { // more than two blocks
		host := Loopback()
		if !net.ParseIP(host).IsLoopback() || seen[host] && runtime.GOOS == "linux" {
			t.Fatalf("got %q after %d addresses", host, len(seen))
		}
		seen[host] = true
	}
}

func TestLogIsBounded(t *testing.T) {
	var kept tail
	for i := range 80 {
		fmt.Fprintf(&kept, "%65536d", i)
	}
	if got := kept.last(maxLogBytes); len(got) != maxLogBytes || !strings.HasSuffix(got, " 79") || len(kept.buf) > 2*maxLogBytes {
		t.Errorf("returned %d bytes of %d held", len(got), len(kept.buf))
	}
}

func TestAddressesInJSONLogs(t *testing.T) {
	w := newWatcher([]Listener{TCP, HTTP})
	fmt.Fprintln(w, `{"level":"INFO","msg":"HTTP: listening on /a\\b.sock","program":"nsqd"}`)
	fmt.Fprintln(w, `{"level":"INFO","msg":"TCP: listening on 127.0.0.1:1","program":"nsqd"}`)
	if w.addrs[TCP] != "127.0.0.1:1" || w.addrs[HTTP] != `/a\b.sock` {
		t.Errorf("addresses = %q", w.addrs)
	}
}

// FuzzWatcher checks that an address is found after any noise, however the output is split.
func FuzzWatcher(f *testing.F) {
	f.Add("", uint8(0))
	f.Add("HTTPS: listening on 127.0.0.1:1", uint8(6))
	f.Add(strings.Repeat("x", 2*maxLineBytes), uint8(255))
	f.Fuzz(func(t *testing.T, noise string, size uint8) {
		if strings.Contains(noise, "HTTP: listening on ") {
			t.Skip()
		}
		w := newWatcher([]Listener{HTTP})
		for out := noise + "\n[nsqd] INFO: HTTP: listening on /a b.sock\r\nmore\n"; out != ""; {
			n, _ := io.WriteString(w, out[:min(len(out), int(size)+1)])
			out = out[n:]
		}
		if got := w.addrs[HTTP]; got != "/a b.sock" {
			t.Errorf("address = %q", got)
		}
	})
}
