// To_nsq publishes the records of its standard input. Its flags are described
// in docs/tools.md.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/apps/internal/tool"
)

const about = `Publishes each line of standard input, in order, to every nsqd given.

  printf 'one\ntwo\n' | to_nsq --nsqd-tcp-address=localhost:4150 --topic=orders`

// maxRecord bounds the memory taken by input that lacks the delimiter. It is far
// above nsqd's default --max-msg-size.
const maxRecord = 256 << 20

type publisher struct {
	program   *tool.Program
	sink      *tool.Sink
	topic     string
	delimiter string
	rate      int
}

func main() {
	p := tool.New("to_nsq", about)
	pub := &publisher{program: p, sink: p.SinkFlags("nsqd-tcp-address", "`host:port` of an nsqd that gets every record; required, repeatable")}
	p.Flags.StringVar(&pub.topic, "topic", "", "`name` of the topic, with any publish options, as in orders?key=eu; required")
	p.Flags.StringVar(&pub.delimiter, "delimiter", "\n", "the `byte` that ends a record")
	p.Flags.IntVar(&pub.rate, "rate", 0, "most records per second; 0 for no limit")
	p.Main(pub.run)
}

func (p *publisher) run(ctx context.Context) error {
	name, _, _ := strings.Cut(p.topic, "?")
	if err := tool.Names("topic", name); err != nil {
		return err
	}
	if len(p.delimiter) != 1 {
		return fmt.Errorf("--delimiter must be exactly one byte, not %q", p.delimiter)
	}
	producers, err := p.sink.Open()
	if err != nil {
		return err
	}
	defer producers.Stop()
	tool.ZeroIfNegative(p.program.Log, "rate", &p.rate)
	limiter := rate.NewLimiter(rate.Inf, 0)
	if p.rate > 0 {
		// A hundredth of a second's burst makes up for timers that fire late.
		limiter = rate.NewLimiter(rate.Limit(p.rate), max(1, p.rate/100))
	}

	records := newScanner(interruptible(ctx, os.Stdin), p.delimiter[0])
	// After a failed read, a scanner offers what it has as a last record.
	for n := 1; records.Scan() && records.Err() == nil; n++ {
		if len(records.Bytes()) == 0 {
			continue
		}
		if limiter.Wait(ctx) != nil {
			break
		}
		for i, producer := range producers {
			if err := producer.Publish(p.topic, records.Bytes()); err != nil {
				return fmt.Errorf("publish record %d to %s: %w", n, p.sink.Addresses[i], err)
			}
		}
	}
	switch err := records.Err(); {
	case err == nil || ctx.Err() != nil:
		return nil
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("a record is over %d MiB; is --delimiter right?", maxRecord>>20)
	default:
		return err
	}
}

// newScanner splits r at a delimiter, which the last record may lack.
func newScanner(r io.Reader, delimiter byte) *bufio.Scanner {
	s := bufio.NewScanner(r)
	s.Buffer(make([]byte, 64<<10), maxRecord)
	s.Split(func(data []byte, atEOF bool) (advance int, record []byte, err error) {
		if i := bytes.IndexByte(data, delimiter); i >= 0 {
			return i + 1, data[:i], nil
		}
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return s
}

// interruptible returns a reader of r that fails once ctx ends. A read of a
// terminal or pipe cannot be cancelled, so that is left to end with the process.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}
