package main

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// A workload is a trial that the contenders repeat by turns. It returns a sample for each row.
type workload struct {
	rows  []report.Row
	peers []contender
	run   func(*trial) ([]report.Sample, error)
}

var (
	bothPeers = []contender{stockNSQ, jetStream}
	nsqOnly   = []contender{stockNSQ}
)

// noSlower is the target of the workloads that Millrace need only keep up with.
const noSlower = 0.9

// The flows that others are variations of.
var (
	batched = flow{
		messages: 1_000_000, size: 200, publishers: 4, batch: 200,
		topics: 1, channels: 1, consumers: 2, inFlight: 2500,
	}
	synchronous = flow{
		messages: 100_000, size: 200, publishers: 32, batch: 1,
		topics: 1, channels: 1, consumers: 1, inFlight: 1000, via: viaGoNSQ,
	}
	backlogged = batched.with(func(f *flow) { f.consumers = 4 })
)

func row(name string, unit report.Unit, minRatio float64, work string) []report.Row {
	return []report.Row{{Name: name, Work: work, Unit: unit, MinRatio: minRatio}}
}

func rate(name string, minRatio float64, work string) []report.Row {
	return row(name, report.PerSecond, minRatio, work)
}

var workloads = []workload{
	{
		append(rate("ingest", 12, "1M messages into an idle channel"), rate("drain", 12, "That backlog, by 4 consumers")...),
		bothPeers, backlogged.fillThenDrain,
	},
	{rate("stream", 4, "1M messages, published and consumed at once"), bothPeers, batched.stream},
	{
		rate("fanout", 5, "200k messages to 8 channels; deliveries counted"), bothPeers,
		batched.with(func(f *flow) { f.messages, f.channels = 200_000, 8 }).stream,
	},
	{rate("gonsq", 1, "32 go-nsq Producers, one Consumer"), nsqOnly, synchronous.stream},
	{
		rate("fsync", 30, "64 Producers, fsync before each answer"), bothPeers,
		synchronous.with(func(f *flow) {
			f.messages, f.limit, f.publishers, f.fsync = 10_000_000, 2*time.Second, 64, true
		}).stream,
	},
	{row("latency", report.Seconds, 100, "p99 at 200 messages/s, 100 in flight"), nsqOnly, latency(100)},
	{row("latency-1", report.Seconds, 0, "The same with 1 in flight"), nsqOnly, latency(1)},
	{row("channels", report.Bytes, 5, "Peak memory, 200 topics of 10 idle channels"), nsqOnly, idleChannels},
	{row("deferred", report.Bytes, 8, "Peak memory, 400k deferred messages of 1 KiB"), nsqOnly, deferredMemory},
	{
		rate("6kib", noSlower, "As stream, 100k bodies of 6 KiB"), nsqOnly,
		batched.with(func(f *flow) { f.messages, f.size = 100_000, 6<<10 }).stream,
	},
	{
		rate("1mib", noSlower, "As stream, 1,000 bodies of 1 MiB"), nsqOnly,
		batched.with(func(f *flow) { f.messages, f.size, f.batch, f.inFlight = 1000, 1<<20, 1, 16 }).stream,
	},
	{
		rate("single", noSlower, "One go-nsq Producer, one Consumer"), nsqOnly,
		synchronous.with(func(f *flow) { f.messages, f.publishers = 40_000, 1 }).stream,
	},
	{
		rate("http", noSlower, "POST /pub on 32 connections"), nsqOnly,
		synchronous.with(func(f *flow) { f.via = viaHTTP }).stream,
	},
	{rate("tls", noSlower, "As stream, over TLS"), nsqOnly, batched.with(func(f *flow) { f.via = viaTLS }).stream},
	{rate("snappy", noSlower, "As stream, with snappy"), nsqOnly, batched.with(func(f *flow) { f.via = viaSnappy }).stream},
	{rate("topics", noSlower, "PUB spread over 1,000 topics"), nsqOnly, spreadOverTopics},
	{rate("routed", 3, "As stream, by key to 8 bound channels; NSQ runs stream"), nsqOnly, routed},
	{[]report.Row{{Name: "request", Work: "p99 of request and reply", Unit: report.Seconds, MaxValue: 0.002}}, nil, requestReply},
}

// spreadOverTopics measures publishing alone. The drain only checks what was stored.
func spreadOverTopics(t *trial) ([]report.Sample, error) {
	f := synchronous.with(func(f *flow) { f.messages, f.topics, f.via = 200_000, t.count(1000), viaTCP })
	samples, err := f.fillThenDrain(t)
	if err != nil {
		return nil, err
	}
	return samples[:1], nil
}

// routed gives each batch one of 8 keys, and binds a channel to each key. So
// every message is delivered once, as in the plain stream that stock NSQ runs instead.
func routed(t *trial) ([]report.Sample, error) {
	if t.who != millrace {
		return batched.stream(t)
	}
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return nil, err
	}
	r, err := batched.with(func(f *flow) { f.channels, f.consumers = 8, 1 }).rig(t, n, n.raw())
	if err != nil {
		return nil, err
	}
	// In one shared ledger, a message that reaches two channels shows as a repeat.
	r.targets, r.ledgers = nil, r.ledgers[:1]
	topic := r.topicNames[0]
	for i, channel := range r.channelNames {
		if _, err := n.call("PUT", "/policy?topic="+topic+"&channel="+channel, fmt.Sprintf(`{"bind":["region%d.*"]}`, i)); err != nil {
			return nil, err
		}
		r.targets = append(r.targets, fmt.Sprintf("%s?key=region%d.paid", topic, i))
	}
	return r.pump()
}
