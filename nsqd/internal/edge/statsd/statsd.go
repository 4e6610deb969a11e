// Package statsd pushes a node's statistics to a statsd server, under the keys
// that NSQ uses.
//
// Invariants: a datagram holds only whole lines, and a counter is never
// negative, even for a topic that was deleted and made again.
package statsd

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
)

// slack is the part of each interval that is left free of sends, so that one
// push is over before the server's flush and the next push.
const slack = time.Second

// Options says where, how often and what to push.
type Options struct {
	Address          string        // UDP host:port, resolved at each push
	Prefix           string        // see [Prefix]
	Interval         time.Duration // must be positive
	PacketSize       int           // a longer line is sent in a datagram of its own
	Memory           bool
	ExcludeEphemeral bool
	Logger           *slog.Logger
}

// Prefix expands the pattern of --statsd-prefix for the node that others reach
// at the given host and HTTP port.
func Prefix(pattern, host string, httpPort int) string {
	node := strings.NewReplacer(".", "_", ":", "_").Replace(net.JoinHostPort(host, strconv.Itoa(httpPort)))
	prefix := strings.ReplaceAll(pattern, "%s", node)
	if prefix != "" && !strings.HasSuffix(prefix, ".") {
		prefix += "."
	}
	return prefix
}

// Run pushes a report every interval until ctx ends. A failed push is logged,
// and its figures are lost.
func Run(ctx context.Context, report func(stats.Filter) *stats.Report, o Options) {
	enc := encoder{options: o}
	tick := time.NewTicker(o.Interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		packets := enc.encode(report(stats.Filter{Memory: o.Memory}))
		if err := push(ctx, o.Address, packets, o.Interval-slack); err != nil && ctx.Err() == nil {
			o.Logger.Warn("statsd: push failed", "address", o.Address, "error", err)
		}
	}
}

// push sends the packets evenly over the given time, as a burst would overflow
// the server's socket buffer.
func push(ctx context.Context, address string, packets [][]byte, over time.Duration) error {
	conn, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	start := time.Now()
	for i, packet := range packets {
		if wait := over/time.Duration(len(packets))*time.Duration(i) - time.Since(start); wait > 0 {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(wait):
			}
		}
		if _, err := conn.Write(packet); err != nil {
			return fmt.Errorf("datagram %d of %d: %w", i+1, len(packets), err)
		}
	}
	return nil
}
