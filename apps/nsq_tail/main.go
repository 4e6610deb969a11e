// Nsq_tail prints the messages of topics. Its flags are described in
// docs/tools.md.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/tool"
)

const about = `Prints each message of one or more topics, followed by a newline.

  nsq_tail --lookupd-http-address=localhost:4161 --topic=orders -n 10`

type tail struct {
	source     *tool.Source
	topics     tool.List
	channel    string
	limit      int
	printTopic bool

	stop context.CancelFunc

	mu   sync.Mutex
	out  io.Writer
	done bool  // nothing more may be printed
	err  error // of the write that failed
}

func main() {
	p := tool.New("nsq_tail", about)
	t := &tail{source: p.SourceFlags(), out: os.Stdout}
	p.Flags.Var(&t.topics, "topic", "`name` of a topic to print; required, repeatable")
	p.Flags.StringVar(&t.channel, "channel", "", "`name` of the channel to consume (default a new ephemeral one)")
	p.Flags.IntVar(&t.limit, "n", 0, "exit once this many messages of any one topic are printed; 0 for never")
	p.Flags.BoolVar(&t.printTopic, "print-topic", false, `start each line with "TOPIC | "`)
	signal.Ignore(syscall.SIGPIPE) // so that what was not printed can be given back
	p.Main(t.run)
}

func (t *tail) run(ctx context.Context) error {
	t.channel = cmp.Or(t.channel, fmt.Sprintf("tail%06d#ephemeral", rand.IntN(1e6)))
	err := cmp.Or(tool.Names("topic", t.topics...), tool.Names("channel", t.channel), t.source.Check())
	if err != nil {
		return err
	}
	if t.limit > 0 {
		t.source.MaxInFlight = min(t.source.MaxInFlight, t.limit)
	}
	ctx, t.stop = context.WithCancel(ctx)
	defer t.stop()
	var subscriptions []tool.Subscription
	for _, topic := range t.topics {
		subscriptions = append(subscriptions, tool.Subscription{Topic: topic, Channel: t.channel, Handle: t.printer(topic)})
	}
	if err := t.source.Consume(ctx, subscriptions...); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// printer returns a topic's handler. A message is finished if and only if it
// was printed.
func (t *tail) printer(topic string) func(*nsq.Consumer, *nsq.Message) error {
	var prefix string
	if t.printTopic {
		prefix = topic + " | "
	}
	printed := 0
	return func(c *nsq.Consumer, m *nsq.Message) error {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.print(prefix, m.Body) {
			c.ChangeMaxInFlight(0) // or it would come straight back
			m.RequeueWithoutBackoff(0)
			return nil
		}
		printed++
		if t.limit > 0 {
			// Ask for no more than is still wanted.
			c.ChangeMaxInFlight(min(t.source.MaxInFlight, t.limit-printed))
		}
		if printed == t.limit {
			t.done = true
			t.stop()
		}
		return nil
	}
}

func (t *tail) print(prefix string, body []byte) (printed bool) {
	if t.done {
		return false
	}
	if _, t.err = fmt.Fprintf(t.out, "%s%s\n", prefix, body); t.err != nil {
		t.done = true
		t.stop()
	}
	return t.err == nil
}
