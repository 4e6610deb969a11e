// Nsq_to_http sends each message of a topic to an HTTP endpoint. Its flags are
// described in docs/tools.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/relay"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/version"
)

const (
	name  = "nsq_to_http"
	about = `Makes an HTTP request for each message of a topic. Success finishes the
message, and failure requeues it with backoff.

  nsq_to_http --lookupd-http-address=localhost:4161 --topic=orders --post=http://localhost:8080/orders`

	defaultContentType = "application/octet-stream"
	// everyEndpoint is the mode that any unknown one acts as.
	everyEndpoint relay.Mode = "all"
)

type forwarder struct {
	program              *tool.Program
	source               *tool.Source
	timeouts             *tool.Timeouts
	relay                *relay.Settings
	topic, channel       string
	gets, posts, headers tool.List
	contentType          string
	workers              int
	sample               float64

	endpoints []endpoint
	client    *http.Client
	pool      *relay.Pool
}

func main() {
	p := tool.New(name, about)
	f := &forwarder{
		program: p, source: p.SourceFlags(), timeouts: p.TimeoutFlags(20 * time.Second),
		relay: relay.Flags(p.Flags, "all sends to every one"),
	}
	p.Flags.StringVar(&f.topic, "topic", "", "`name` of the topic; required")
	p.Flags.StringVar(&f.channel, "channel", name, "`name` of the channel to consume")
	p.Flags.Var(&f.gets, "get", "`URL` to GET, whose one %s stands for the escaped message; repeatable")
	p.Flags.Var(&f.posts, "post", "`URL` to POST the message to; repeatable")
	p.Flags.Var(&f.headers, "header", "a header for every request, as `'Name: value'`; repeatable")
	p.Flags.StringVar(&f.contentType, "content-type", defaultContentType, "Content-Type of a POST")
	p.Flags.IntVar(&f.workers, "n", 100, "most requests at once")
	p.Flags.Float64Var(&f.sample, "sample", 1, "`share` of the messages to send, from 0 to 1; the rest are finished unsent")
	p.Main(f.run)
}

func (f *forwarder) check() error {
	switch {
	case f.contentType == "":
		return errors.New("--content-type must not be empty")
	case f.contentType != defaultContentType && len(f.gets) > 0:
		return errors.New("--content-type is only for --post")
	case !(f.sample >= 0 && f.sample <= 1):
		return fmt.Errorf("--sample must be from 0 to 1, not %v", f.sample)
	}
	tool.ZeroIfNegative(f.program.Log, "status-every", &f.relay.StatusEvery)
	tool.ZeroIfNegative(f.program.Log, "http-client-connect-timeout", &f.timeouts.Connect)
	tool.ZeroIfNegative(f.program.Log, "http-client-request-timeout", &f.timeouts.Request)
	return cmp.Or(
		tool.Names("topic", f.topic),
		tool.Names("channel", f.channel),
		f.source.Check(),
		tool.OneOf("get", f.gets, "post", f.posts),
		tool.Positive("n", f.workers),
	)
}

func (f *forwarder) run(ctx context.Context) error {
	if err := f.check(); err != nil {
		return err
	}
	method, urls := http.MethodGet, f.gets
	builtIn := http.Header{"User-Agent": {version.Tool(name)}}
	if len(f.posts) > 0 {
		method, urls = http.MethodPost, f.posts
		builtIn.Set("Content-Type", f.contentType)
	}
	header, err := parseHeaders(builtIn, f.headers)
	if err != nil {
		return err
	}
	var names []string
	for i, url := range urls {
		switch e, err := newEndpoint(method, url, header); {
		case err == nil:
			f.endpoints, names = append(f.endpoints, e), append(names, e.name)
		case f.relay.Mode.Known() && (len(names) > 0 || i < len(urls)-1): // another can take its share
			f.program.Log.Warn("ignoring an endpoint", "error", err)
		default:
			return err
		}
	}
	if mode := f.relay.Mode; !mode.Known() && mode != everyEndpoint {
		f.program.Log.Warn("unknown --mode: every endpoint gets every message", "mode", string(mode))
	}

	workers := min(f.workers, f.source.MaxInFlight)
	f.pool = relay.NewPool(f.relay.Mode, names, f.relay.StatusEvery, f.program.Log)
	f.client = f.timeouts.Client(workers)
	f.client.CheckRedirect = keepMethod
	return f.source.Consume(ctx, tool.Subscription{Topic: f.topic, Channel: f.channel, Workers: workers, Handle: f.handle})
}

func (f *forwarder) handle(_ *nsq.Consumer, m *nsq.Message) error {
	if rand.Float64() >= f.sample {
		return nil
	}
	if f.relay.Mode.Known() {
		return f.send(f.pool.Pick(time.Now()), m.Body)
	}
	for i := range f.endpoints {
		if err := f.send(i, m.Body); err != nil {
			return err
		}
	}
	return nil
}

func (f *forwarder) send(i int, message []byte) error {
	start := time.Now()
	err := f.endpoints[i].send(f.client, message)
	f.pool.Record(i, start, time.Now(), err)
	if err != nil {
		return fmt.Errorf("%s: %w", f.endpoints[i].name, err)
	}
	return nil
}
