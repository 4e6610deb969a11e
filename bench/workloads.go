package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// A workload is a trial that the contenders repeat by turns.
type workload struct {
	rows []report.Row
	// relaxed, unless empty, has a twin for each row, for Millrace in relaxed mode.
	relaxed []report.Row
	// synced, unless empty, has a twin for each row, which compares the same runs with a JetStream that fsyncs.
	synced []report.Row
	peers  []contender
	run    trialFunc
	// diskLimit, unless nil, measures the bare disk for the first row.
	diskLimit trialFunc
}

// A trialFunc returns a sample for each row.
type trialFunc func(*trial) ([]report.Sample, error)

var (
	bothPeers = []contender{stockNSQ, jetStream}
	nsqOnly   = []contender{stockNSQ}
)

// Targets are advantages over stock NSQ.
const (
	noTarget = 0
	noSlower = 0.9
)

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
	backlogged     = batched.with(func(f *flow) { f.consumers = 4 })
	equallyDurable = synchronous.with(func(f *flow) {
		f.messages, f.limit, f.publishers, f.fsync = 10_000_000, 2*time.Second, 64, true
	})
)

func row(name string, unit report.Unit, target float64, work string) []report.Row {
	return []report.Row{{Name: name, Work: work, Unit: unit, MinRatio: target}}
}

// withRate returns w with one more rate, which is measured in both modes.
func (w workload) withRate(name string, target, relaxedTarget float64, work string) workload {
	w.rows = slices.Concat(w.rows, row(name, report.PerSecond, target, work))
	w.relaxed = slices.Concat(w.relaxed, row(name+", relaxed", report.PerSecond, relaxedTarget, ""))
	return w
}

func streamed(f flow, peers []contender) workload {
	return workload{peers: peers, run: f.stream, diskLimit: f.diskLimit}
}

var workloads = []workload{
	workload{peers: bothPeers, run: backlogged.fillThenDrain, diskLimit: backlogged.diskLimit}.
		withRate("ingest", 7, 12, "1M messages into an idle channel").
		withRate("drain", 18, 18, "That backlog, by 4 consumers"),
	streamed(batched, bothPeers).
		withRate("stream", 2, 3, "1M messages, published and consumed at once"),
	streamed(batched.with(func(f *flow) { f.messages, f.channels = 200_000, 8 }), bothPeers).
		withRate("fanout", 5, 6.5, "200k messages to 8 channels; deliveries counted"),
	streamed(synchronous, nsqOnly).
		withRate("gonsq", 0.65, 1, "32 go-nsq Producers, one Consumer"),
	streamed(synchronous.with(func(f *flow) { f.messages, f.publishers = 40_000, 1 }), nsqOnly).
		withRate("single", noTarget, 0.95, "One go-nsq Producer, one Consumer"),
	workload{peers: nsqOnly, run: spreadOverTopics, diskLimit: synchronous.diskLimit}.
		withRate("topics", 0.45, noSlower, "PUB spread over 1,000 topics"),
	streamed(batched.with(func(f *flow) { f.messages, f.size = 100_000, 6<<10 }), nsqOnly).
		withRate("6kib", 0.7, noSlower, "As stream, 100k bodies of 6 KiB"),
	streamed(batched.with(func(f *flow) { f.messages, f.size, f.batch, f.inFlight = 1000, 1<<20, 1, 16 }), nsqOnly).
		withRate("1mib", 0.4, 0.8, "As stream, 1,000 bodies of 1 MiB"),
	streamed(synchronous.with(func(f *flow) { f.via = viaHTTP }), nsqOnly).
		withRate("http", noTarget, noSlower, "POST /pub on 32 connections"),
	streamed(batched.with(func(f *flow) { f.via = viaTLS }), nsqOnly).
		withRate("tls", noSlower, noSlower, "As stream, over TLS"),
	streamed(batched.with(func(f *flow) { f.via = viaSnappy }), nsqOnly).
		withRate("snappy", noSlower, noSlower, "As stream, with snappy"),
	workload{peers: nsqOnly, run: routed, diskLimit: batched.diskLimit}.
		withRate("routed", 2, 3, "As stream, by key to 8 bound channels; NSQ runs stream"),
	{
		rows: row("fsync", report.PerSecond, 50, "64 Producers, fsync before each answer"), peers: bothPeers,
		run: equallyDurable.stream, diskLimit: equallyDurable.diskLimit,
	},
	{rows: row("latency", report.Seconds, 300, "p99 at 200 messages/s, 100 in flight"), peers: nsqOnly, run: latency(100)},
	{rows: row("latency-1", report.Seconds, noTarget, "The same with 1 in flight"), peers: nsqOnly, run: latency(1)},
	{rows: row("channels", report.Bytes, 6, "Peak memory, 200 topics of 10 idle channels"), peers: nsqOnly, run: idleChannels},
	{rows: row("deferred", report.Bytes, 10, "Peak memory, 400k deferred messages of 1 KiB"), peers: nsqOnly, run: deferredMemory},
	{rows: []report.Row{{Name: "request", Work: "p99 of request and reply", Unit: report.Seconds, MaxValue: 0.002}}, run: requestReply},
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
	if t.who == stockNSQ {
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
