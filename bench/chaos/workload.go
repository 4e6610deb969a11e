//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/bench/internal/body"
)

// A variant is a configuration of the cluster and its load.
type variant struct {
	name       string
	nodes      int
	v1         bool
	replicated bool
	oneHome    bool
	args       []string
	policy     string // for every topic
	streams    []stream
}

// variants are taken in turn, by seed.
var variants = []variant{
	{name: "plain-relaxed-v1", nodes: 3, v1: true, args: []string{"--sync-every=2500"}, streams: plain},
	{name: "features", nodes: 3, policy: `{"dedup_window":"24h"}`, streams: features},
	{name: "features-relaxed", nodes: 3, policy: `{"dedup_window":"24h","sync":"write"}`, streams: features},
	{name: "plain-replicated", nodes: 3, replicated: true, policy: `{"replicas":3}`, streams: plain},
	{
		// With a node to spare, a partition lasts long enough for copies to be replaced.
		name: "features-replicated", nodes: 4, replicated: true, args: []string{"--replace-after=20s"},
		policy: `{"dedup_window":"24h","replicas":3}`, streams: features,
	},
	{
		name: "one-home", nodes: 4, replicated: true, oneHome: true, args: []string{"--replace-after=20s"},
		policy: `{"dedup_window":"24h","replicas":3,"scope":"cluster"}`, streams: oneHome,
	},
}

var stockVariant = variant{name: "stock", nodes: 3, v1: true, streams: []stream{events}}

// variantOf returns the variant that a seed runs.
func (s *settings) variantOf(seed uint64) variant {
	v := variants[seed%uint64(len(variants))]
	if s.variant != nil {
		v = *s.variant
	}
	if s.kills > 0 && !v.replicated {
		v.nodes = 1
	}
	return v
}

// A stream is a topic, with its channels and the habits of its producers.
type stream struct {
	topic    string
	channels []channel
	pause    time.Duration // between publishes, on average
	publish  func(*producer, context.Context)
	roam     func(*rover, context.Context) // instead of publish
}

// A channel is one channel of a stream, and the habits of its consumers.
type channel struct {
	name   string
	policy string
	order  history.Order
	delays bool         // consumers requeue with long delays, and the harness watches them
	poison bool         // consumers never finish some messages
	outlet subscription // where the policy moves messages, if it does
	pulled bool         // consumers use HTTP
	unread bool         // only the broker consumes it
}

type subscription struct{ topic, channel string }

func (s subscription) query() string { return "?topic=" + s.topic + "&channel=" + s.channel }

var events = stream{
	topic: "events", pause: 40 * time.Millisecond, publish: (*producer).plain,
	channels: []channel{{name: "quick"}, {name: "retrying", delays: true}},
}

// hoard is consumed only at the end, so its backlog goes through every fault, and its depth can be checked.
var hoard = stream{topic: "hoard", pause: 300 * time.Millisecond, publish: (*producer).single, channels: []channel{{name: "late"}}}

var plain = []stream{events, hoard}

var features = []stream{
	events,
	hoard,
	{
		topic: "payments", pause: 120 * time.Millisecond, publish: (*producer).deduplicated,
		channels: []channel{{name: "bank", policy: `{"requeue_on_disconnect":true}`}},
	},
	{
		topic: "orders", pause: 120 * time.Millisecond, publish: (*producer).transactional,
		channels: []channel{{name: "shipping"}},
	},
	{
		topic: "routes", pause: 120 * time.Millisecond, publish: (*producer).routed,
		channels: []channel{
			{name: "eu", policy: `{"bind":["eu.*"]}`},
			{name: "all", policy: `{"forward_to":"archive"}`, outlet: subscription{"archive", "tape"}, unread: true},
		},
	},
	{
		topic: "ledger", pause: 120 * time.Millisecond, publish: (*producer).keyed,
		channels: []channel{
			{name: "strict", policy: `{"order":"strict"}`, order: history.Strict},
			{name: "bykey", policy: `{"order":"key"}`, order: history.ByKey},
		},
	},
	{
		topic: "jobs", pause: 120 * time.Millisecond, publish: (*producer).plain,
		channels: []channel{{
			name: "work", policy: `{"max_attempts":3,"retry_backoff":"20ms"}`, poison: true,
			outlet: subscription{"jobs.work.dead", "held"},
		}},
	},
}

// install makes the variant's policies, topics and channels on a node.
func (v variant) install(ctx context.Context, node *daemon) error {
	put := func(query, policy string) (err error) {
		if policy != "" {
			_, err = node.call(ctx, http.MethodPut, "/policy"+query, policy)
		}
		return err
	}
	if err := put("?topic=*", v.policy); err != nil {
		return err
	}
	for _, s := range v.streams {
		for _, c := range s.channels {
			query := subscription{s.topic, c.name}.query()
			if err := put(query, c.policy); err != nil {
				return err
			}
			if err := node.post(ctx, "/topic/create"+query, "/channel/create"+query); err != nil {
				return err
			}
		}
	}
	return nil
}

// templates give bodies of mixed sizes. The largest crosses pages, so that a
// full disk can cut its write short.
var templates = []body.Template{body.NewTemplate(body.MinSize), body.NewTemplate(100), body.NewTemplate(700), body.NewTemplate(5000)}

func bodyOf(number int) []byte {
	return templates[number%len(templates)].Append(nil, uint64(number))
}

func numberOf(b []byte) (int, error) {
	for _, t := range templates {
		if len(t) == len(b) {
			n, err := t.Check(b)
			return int(n), err
		}
	}
	return 0, fmt.Errorf("no body has %d bytes", len(b))
}
