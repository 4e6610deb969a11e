//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
)

const (
	// memoryCap bounds each daemon's writable memory. Past it, Go's runtime
	// ends the process.
	memoryCap = 1 << 30

	// quickly is how long a refusal may take.
	quickly = 5 * time.Second
)

var errSkipped = errors.New("skipped")

// A probe goes past one limit, and returns how the daemon refused.
type probe struct {
	name string
	push func(context.Context) (refusal string, err error)
}

// pushLimits runs each probe, and after each wants both daemons still serving.
func pushLimits(ctx context.Context, s *settings) error {
	c, err := startCluster(ctx, s, layout{nodes: 1, lookupds: 1, args: limitFlags})
	if err != nil {
		return err
	}
	defer c.close()
	for _, d := range c.daemons() {
		if err := unix.Prlimit(d.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil); err != nil {
			return fmt.Errorf("cap the memory of %s: %w", d.Name(), err)
		}
	}

	passed, failed := 0, 0
	for _, p := range probes(c.nodes[0], c.lookupds[0]) {
		refusal, err := p.push(ctx)
		if down := await(ctx, s.patience, func() error { return c.serving(ctx) }); down != nil {
			return errors.Join(fmt.Errorf("%s: no service %w", p.name, down), c.alive())
		}
		switch {
		case errors.Is(err, errSkipped):
			s.log.Printf("--    %s: %v", p.name, err)
		case err != nil:
			failed++
			s.log.Printf("FAIL  %s: %v", p.name, err)
		default:
			passed++
			s.log.Printf("ok    %s: %s", p.name, refusal)
		}
	}
	for _, d := range c.daemons() {
		peak, err := procfs.Peak(d.PID())
		if err != nil {
			return err
		}
		s.log.Printf("%s: at most %d MiB resident, under a cap of %d MiB", d.Name(), peak>>20, memoryCap>>20)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d probes failed", failed, passed+failed)
	}
	s.log.Printf("%d probes passed", passed)
	return nil
}

// serving fails unless every client port does its ordinary work.
func (c *cluster) serving(ctx context.Context) error {
	node, lookupd := c.nodes[0], c.lookupds[0]
	_, tcp := exchange(node.Addr(launch.TCP), magicV2+"PUB alive\n"+sized("x"), "OK")
	_, v1 := exchange(lookupd.Addr(launch.TCP), magicV1+"PING\n", "OK")
	_, pub := node.call(ctx, http.MethodPost, "/pub?topic=alive", "x")
	_, lookup := lookupd.call(ctx, http.MethodGet, "/lookup?topic=alive", "")
	return errors.Join(tcp, v1, pub, lookup)
}

// closes stands for the refusal that is a closed connection.
const closes = ""

// exchange sends text on a new connection, and quickly expects want.
func exchange(addr, text, want string) (string, error) {
	conn, err := net.DialTimeout("tcp", addr, quickly)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	go func() { _, _ = io.WriteString(conn, text) }() // the daemon need not read it all
	return expect(conn, time.Now().Add(quickly), want)
}

// unquoter makes the tail of a JSON error read as a sentence.
var unquoter = strings.NewReplacer(`","detail":"`, " ", `\"`, "'", `"}`, "", `"`, "'")

// expect reads until one of wants arrives, and returns the rest of its line.
func expect(conn net.Conn, deadline time.Time, wants ...string) (string, error) {
	if err := conn.SetReadDeadline(deadline); err != nil {
		return "", err
	}
	got := ""
	for buffer := make([]byte, 4096); ; {
		n, err := conn.Read(buffer)
		got += string(buffer[:n])
		for _, want := range wants {
			if want == closes && err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return "closed", nil
			}
			if at := strings.Index(got, want); want != closes && at >= 0 {
				line, _, _ := strings.Cut(got[at:], "\n")
				return excerpt(unquoter.Replace(line)), nil
			}
		}
		if err != nil {
			return "", fmt.Errorf("want %q, got %s and then: %w", wants, excerpt(got), err)
		}
	}
}

// says is a probe that sends text and expects want.
func says(name, addr, text, want string) probe {
	return probe{name, func(context.Context) (string, error) { return exchange(addr, text, want) }}
}

// crowds is a probe that holds n connections open, each having sent opening.
// Then one more, which sends text, must get want.
func crowds(name, addr string, n int, opening, text, want string) probe {
	return probe{name, func(ctx context.Context) (refusal string, err error) {
		const spare = 500
		var limit unix.Rlimit
		if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
			return "", err
		}
		if limit.Cur < uint64(n+spare) {
			return "", fmt.Errorf("%w: it needs %d descriptors, and ulimit -n is %d", errSkipped, n+spare, limit.Cur)
		}
		var held crowd
		defer held.leave()
		if err := held.gather(addr, n, opening); err != nil {
			return "", err
		}
		ctxtime.Sleep(ctx, time.Second) // for the daemon to take them in
		err = await(ctx, quickly, func() (err error) {
			refusal, err = exchange(addr, text, want)
			return err
		})
		return refusal, err
	}}
}

// repeats is a probe that sends text(0), text(1), ... and must get want within
// n tries. Until then, each must get ok, and may take its time.
func repeats(name, addr string, n int, text func(int) string, ok, want string) probe {
	return probe{name, func(ctx context.Context) (string, error) {
		for i := 0; i < n && ctx.Err() == nil; i++ {
			var one crowd
			if err := one.gather(addr, 1, text(i)); err != nil {
				return "", err
			}
			reply, err := expect(one[0], time.Now().Add(web.Timeout), want, ok)
			one.leave()
			if err != nil {
				return "", err
			}
			if strings.Contains(reply, want) {
				return exchange(addr, text(i), want)
			}
		}
		return "", fmt.Errorf("all of %d were accepted", n)
	}}
}

// A stall is a connection that sends opening and then nothing.
type stall struct {
	addr, opening string
	limit         time.Duration
}

// stalls is a probe that wants each such connection closed in its time.
func stalls(name string, all ...stall) probe {
	return probe{name, func(ctx context.Context) (string, error) {
		var held crowd
		defer held.leave()
		start := time.Now()
		for _, s := range all {
			if err := held.gather(s.addr, 1, s.opening); err != nil {
				return "", err
			}
		}
		for i, s := range all {
			conn := held[i]
			stop := context.AfterFunc(ctx, func() { conn.Close() })
			_, err := expect(conn, start.Add(s.limit+quickly), closes)
			stop()
			if err != nil {
				return "", fmt.Errorf("%q to %s: %w", s.opening, s.addr, err)
			}
		}
		return "each closed in its time", ctx.Err()
	}}
}
