//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/pkg/ctxtime"
)

// This file has the clients of topics with scope = "cluster", which use all nodes in turn.

var oneHome = []stream{
	events,
	hoard,
	{
		topic: "accounts", pause: 200 * time.Millisecond, roam: (*rover).keyed,
		channels: []channel{{name: "bykey", policy: `{"order":"key"}`, order: history.ByKey}, {name: "confirming", pulled: true}},
	},
	{topic: "orders", pause: 300 * time.Millisecond, roam: (*rover).transactional, channels: []channel{{name: "shipping"}}},
}

// shunTime is how long a node is left out after it has failed a client, who
// would otherwise spend a partition waiting for it.
const shunTime = 3 * time.Second

// A rota gives out nodes in turn. It is for one goroutine.
type rota struct {
	last   int
	failed []time.Time // by node
}

func (t *trial) newRota(last int) rota { return rota{last, make([]time.Time, len(t.nodes))} }

// next returns the next node that has not failed lately, if there is one.
func (r *rota) next() int {
	for range len(r.failed) + 1 {
		if r.last = (r.last + 1) % len(r.failed); time.Since(r.failed[r.last]) > shunTime {
			break
		}
	}
	return r.last
}

// shun notes that the last node has failed.
func (r *rota) shun() { r.failed[r.last] = time.Now() }

// A rover publishes one stream, and sends each command to the next node.
type rover struct {
	*trial
	stream stream
	rand   *rand.Rand
	rota   rota
	doors  []*producer // by node
	staged []prepared
	stored []command // acknowledged, and safe to repeat
}

// A command is a publish with its options.
type command struct {
	options string
	number  int
}

// A prepared is an open transaction, and the node that acknowledged it.
type prepared struct{ number, node int }

// noNode is no node's index.
const noNode = -1

func (t *trial) roam(ctx context.Context, s stream, start int, random *rand.Rand) {
	r := rover{trial: t, stream: s, rand: random, rota: t.newRota(start)}
	for node := range t.nodes {
		door := &producer{trial: t, stream: s, node: node}
		defer door.disconnect()
		r.doors = append(r.doors, door)
	}
	for ctxtime.Sleep(ctx, between(random, 0, 2*s.pause)) {
		s.roam(&r, ctx)
	}
}

// insist takes a command to every node but one, until it is acknowledged or the run ends.
func (r *rover) insist(ctx context.Context, c command, except int) history.Outcome {
	result := history.Refused
	for ctx.Err() == nil {
		door := r.doors[r.rota.next()]
		if door.node != except && door.connect() == nil {
			err := door.conn.Publish(r.stream.topic+"?"+c.options, bodyOf(c.number))
			if isUnknownToken(err) {
				return history.Acked // its prepare was, so the cluster owes the message
			}
			switch door.outcome(err) {
			case history.Acked:
				return history.Acked
			case history.Unknown:
				result = history.Unknown
			}
		}
		if door.node != except {
			r.rota.shun()
		}
		ctxtime.Sleep(ctx, retryPause/4)
	}
	return result
}

// store insists on a command that stores a message. Now and then it repeats an
// earlier one, whose message has arrived, so that the repeat can hide no loss.
func (r *rover) store(ctx context.Context, c command, except int) {
	outcome := r.insist(ctx, c, except)
	if r.recorder.Answer(c.number, outcome); outcome != history.Acked {
		return
	}
	r.stored = append(r.stored, c)
	if old := r.stored[r.rand.IntN(len(r.stored))]; r.rand.IntN(4) == 0 && r.recorder.Arrived(old.number) {
		r.insist(ctx, old, noNode)
	}
}

// keyed publishes with dedup, under one of a few keys that all rovers share.
func (r *rover) keyed(ctx context.Context) {
	m := r.doors[r.rota.last].message()
	m.Key = fmt.Sprint("account", r.rand.IntN(keyCount))
	n := r.recorder.Publish(m, 1)
	r.store(ctx, command{fmt.Sprintf("key=%s&dedup=%d", m.Key, n), n}, noNode)
}

// transactional prepares a message, and commits or aborts an older one, never on the node that prepared it.
func (r *rover) transactional(ctx context.Context) {
	step := func(name string, n int) command { return command{fmt.Sprint(name, "=", n), n} }
	m := r.doors[r.rota.last].message()
	m.Outcome = history.Withheld
	if n := r.recorder.Publish(m, 1); r.insist(ctx, step("prepare", n), noNode) == history.Acked {
		r.staged = append(r.staged, prepared{n, r.rota.last})
	}
	if len(r.staged) <= maxStaged {
		return
	}
	p := r.staged[0]
	if r.staged = r.staged[1:]; r.rand.IntN(4) == 0 {
		r.insist(ctx, step("abort", p.number), p.node)
		return
	}
	r.recorder.Commit(p.number)
	r.store(ctx, step("commit", p.number), p.node)
}

// pull consumes a channel over HTTP until ctx ends. It takes messages from one
// node and finishes them on the next. Unlike a push, a pull has a time before
// which its messages can't have been sent.
func (t *trial) pull(ctx context.Context, s subscription, start int) {
	nodes := t.newRota(start)
	post := func(path string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, watchTimeout)
		defer cancel()
		reply, err := t.nodes[nodes.next()].call(ctx, http.MethodPost, path, "")
		if err != nil {
			nodes.shun()
		}
		return reply, err
	}
	for ctxtime.Sleep(ctx, retryPause) {
		var pulled struct {
			Messages []struct {
				ID, Body, Receipt string
				Binary            []byte `json:"body_base64"`
				Attempts          int
			}
		}
		asked := t.recorder.Now()
		reply, err := post("/channel/pull" + s.query() + "&max=50&wait=500ms")
		if err != nil || json.Unmarshal(reply, &pulled) != nil || len(pulled.Messages) == 0 {
			continue
		}
		confirmation, receipts := history.Confirmation{Channel: s.channel}, url.Values{}
		for _, m := range pulled.Messages {
			number, err := numberOf(append(m.Binary, m.Body...))
			t.recorder.Deliver(history.Delivery{
				Node: nodes.last, Topic: s.topic, Channel: s.channel, ID: m.ID, Attempts: m.Attempts,
				Number: number, Garbled: err != nil, Asked: asked, Finished: true,
			})
			confirmation.Numbers = append(confirmation.Numbers, number)
			receipts.Add("receipt", m.Receipt)
		}
		if _, err := post("/channel/fin" + s.query() + "&" + receipts.Encode()); err == nil {
			t.recorder.Confirm(confirmation)
		}
	}
}
