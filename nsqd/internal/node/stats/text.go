package stats

import (
	"fmt"
	"net"
	"strings"
	"time"
	"unicode"

	"github.com/millrace/millrace/pkg/version"
)

// Text lays the report out as NSQ does, column for column: scripts parse it.
func (r *Report) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\nstart_time %s\nuptime %s\n\nHealth: %s\n",
		version.Daemon("nsqd"), r.started.Format(time.RFC3339), r.taken.Sub(r.started), printable(r.Health))

	if r.Memory != nil {
		b.WriteString("\nMemory:\n")
		for _, g := range append(r.Memory.Gauges(), Gauge{"gc_total_runs", r.Memory.GCTotalRuns}) {
			fmt.Fprintf(&b, "   %-25s\t%d\n", g.Key, g.Value)
		}
	}

	b.WriteString("\nTopics:")
	if len(r.Topics) == 0 {
		b.WriteString(" None\n")
	}
	for i := range r.Topics {
		r.writeTopic(&b, &r.Topics[i])
	}

	b.WriteString("\nProducers:")
	if len(r.Producers) == 0 {
		b.WriteString(" None")
	}
	b.WriteString("\n")
	for i := range r.Producers {
		fmt.Fprintf(&b, "   %s\n", r.Producers[i].line(r.taken))
	}
	return b.String()
}

func (r *Report) writeTopic(b *strings.Builder, t *Topic) {
	fmt.Fprintf(b, "\n%s[%-15s] depth: %-5d be-depth: %-5d msgs: %-8d e2e%%: %s\n",
		pauseMark(t.Paused), t.Name, t.Depth, t.BackendDepth, t.Messages, t.Latency.list())
	for _, c := range t.Channels {
		fmt.Fprintf(b, "   %s[%-25s] depth: %-5d be-depth: %-5d inflt: %-4d def: %-4d re-q: %-5d timeout: %-5d msgs: %-8d e2e%%: %s\n",
			pauseMark(c.Paused), c.Name, c.Depth, c.BackendDepth, c.InFlight, c.Deferred,
			c.Requeued, c.TimedOut, c.Messages, c.Latency.list())
		for i := range c.Clients {
			fmt.Fprintf(b, "        %s\n", c.Clients[i].line(r.taken))
		}
	}
}

func pauseMark(paused bool) string {
	if paused {
		return "*P "
	}
	return "   "
}

func (c *Client) line(now time.Time) string {
	_, port, _ := net.SplitHostPort(c.RemoteAddress) // a unix socket has none
	who := printable(fmt.Sprintf("%s:%s %s", c.Hostname, port, c.UserAgent))
	connected := now.Sub(time.Unix(c.ConnectTime, 0)).Truncate(time.Second)
	if len(c.Published) == 0 {
		return fmt.Sprintf("[%s %-21s] state: %d inflt: %-4d rdy: %-4d fin: %-8d re-q: %-8d msgs: %-8d connected: %s",
			c.Version, who, c.State, c.InFlight, c.Ready, c.Finished, c.Requeued, c.Messages, connected)
	}
	var total uint64
	topics := make([]string, len(c.Published))
	for i, p := range c.Published {
		total += p.Count
		topics[i] = fmt.Sprintf("%s=%d", p.Topic, p.Count)
	}
	return fmt.Sprintf("[%s %-21s] msgs: %-8d topics: %s connected: %s",
		c.Version, who, total, strings.Join(topics, ","), connected)
}

func (l Latency) list() string {
	values := make([]string, len(l.Percentiles))
	for i, p := range l.Percentiles {
		unit, name := time.Nanosecond, "ns"
		switch {
		case p.Value > time.Second:
			unit, name = time.Second, "s"
		case p.Value > time.Millisecond:
			unit, name = time.Millisecond, "ms"
		case p.Value > time.Microsecond:
			unit, name = time.Microsecond, "us"
		}
		values[i] = fmt.Sprintf("%.1f%s", float64(p.Value)/float64(unit), name)
	}
	return strings.Join(values, ", ")
}

// printable keeps text that a client chose from starting a line of its own or
// steering a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}
