package tool

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/nsqio/go-nsq"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/client"
)

// A Source is where a tool consumes from.
type Source struct {
	NSQDs, Lookupds List
	MaxInFlight     int // for each topic
	// Metadata asks for the prefix on each body that a [client.HandlerFunc] reads.
	Metadata bool

	program  *Program
	config   *nsq.Config
	timeouts Timeouts     // of queries to lookupds; zero leaves the defaults
	lookups  *http.Client // nil leaves go-nsq its own
}

// SourceFlags defines the flags that all consuming tools have.
func (p *Program) SourceFlags() *Source {
	s := &Source{program: p, config: p.configFlag("consumer-opt")}
	p.Flags.Var(&s.NSQDs, "nsqd-tcp-address", "`host:port` of an nsqd to consume from; repeatable")
	p.Flags.Var(&s.Lookupds, "lookupd-http-address", "`host:port` or URL of an nsqlookupd that finds the nsqds; repeatable")
	p.Flags.IntVar(&s.MaxInFlight, "max-in-flight", 200, "most unfinished messages to hold for each topic")
	return s
}

// Check says what is wrong with the flags, if anything.
func (s *Source) Check() error {
	if err := s.config.Validate(); err != nil {
		return fmt.Errorf("--consumer-opt: %w", err)
	}
	for _, addr := range slices.Concat(s.NSQDs, s.Lookupds) {
		host := addr
		if u, err := url.Parse(addr); err == nil && u.Host != "" {
			host = u.Host
		}
		if _, port, _ := net.SplitHostPort(host); port == "" {
			return fmt.Errorf("the address %q needs a port, as in host:4150", addr)
		}
	}
	return cmp.Or(OneOf("nsqd-tcp-address", s.NSQDs, "lookupd-http-address", s.Lookupds), Positive("max-in-flight", s.MaxInFlight))
}

// RequeueApart requeues m after a random half to whole of go-nsq's delay, so
// that messages which failed together are not retried together.
func (s *Source) RequeueApart(m *nsq.Message) {
	delay := min(s.config.DefaultRequeueDelay*time.Duration(m.Attempts), s.config.MaxRequeueDelay)
	m.Requeue(delay - rand.N(delay/2+1))
}

// LimitLookups puts time limits on the queries to lookupds.
func (s *Source) LimitLookups(t Timeouts) { s.timeouts, s.lookups = t, t.Client(1) }

// Client returns an HTTP client that keeps so many idle connections to each host.
func (t Timeouts) Client(idle int) *http.Client {
	return &http.Client{Timeout: t.Request, Transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: t.Connect}).DialContext,
		MaxIdleConnsPerHost: idle,
	}}
}

// A Subscription says what to consume, and how.
type Subscription struct {
	Topic, Channel string
	Workers        int // concurrent calls of Handle; zero means one
	// Handle is a go-nsq handler: nil finishes the message and an error requeues
	// it with backoff, unless the handler has taken over the response.
	Handle func(*nsq.Consumer, *nsq.Message) error
}

// Consume runs subscriptions until ctx ends, and returns once all that they
// hold has been answered, or go-nsq has waited 30 seconds for that. If one of
// them cannot start, the others are stopped.
func (s *Source) Consume(ctx context.Context, subscriptions ...Subscription) error {
	lookupds := s.liveLookupdsFirst(ctx)
	group, ctx := errgroup.WithContext(ctx)
	for _, sub := range subscriptions {
		group.Go(func() error { return s.consume(ctx, sub, lookupds) })
	}
	return group.Wait()
}

func (s *Source) consume(ctx context.Context, sub Subscription, lookupds []string) error {
	config := s.program.identified(s.config)
	config.MaxInFlight = 0 // a start that fails halfway must spend no message's attempts
	if s.Metadata {
		client.EnableMetadata(config)
	}
	consumer, err := nsq.NewConsumer(sub.Topic, sub.Channel, config)
	if err != nil {
		return fmt.Errorf("consume %s: %w", sub.Topic, err)
	}
	consumer.SetLogger(clientLog{s.program.Log}, nsq.LogLevelInfo)
	consumer.SetLookupdHttpClient(s.lookups)
	handler := nsq.HandlerFunc(func(m *nsq.Message) error { return sub.Handle(consumer, m) })
	consumer.AddConcurrentHandlers(handler, max(1, sub.Workers))
	defer func() {
		consumer.Stop()
		<-consumer.StopChan
	}()

	for _, addr := range s.NSQDs {
		if err := consumer.ConnectToNSQD(addr); err != nil {
			return fmt.Errorf("--nsqd-tcp-address %s: %w", addr, err)
		}
	}
	for _, addr := range lookupds {
		if err := consumer.ConnectToNSQLookupd(addr); err != nil {
			return fmt.Errorf("--lookupd-http-address %s: %w", addr, err)
		}
	}
	consumer.ChangeMaxInFlight(s.MaxInFlight)
	s.program.Log.Info("consuming", "topic", sub.Topic, "channel", sub.Channel, "nodes", consumer.Stats().Connections)
	<-ctx.Done()
	return nil
}

// liveLookupdsFirst orders the lookupds, because go-nsq asks only the first one
// at the start, and the others a minute later.
func (s *Source) liveLookupdsFirst(ctx context.Context) []string {
	if len(s.Lookupds) < 2 {
		return s.Lookupds
	}
	daemons := s.program.Fleet(s.timeouts)
	defer daemons.Close()
	var live, silent []string
	for _, r := range fleet.Each(ctx, fleet.At(s.Lookupds...), func(ctx context.Context, n fleet.Node) (fleet.Info, error) {
		return daemons.Info(ctx, n.Address)
	}) {
		if r.Err == nil {
			live = append(live, r.Node.Address)
		} else {
			silent = append(silent, r.Node.Address)
		}
	}
	return append(live, silent...)
}
