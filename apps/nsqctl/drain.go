package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/drainstate"
)

const (
	// drainPoll is the time between looks at a draining node.
	drainPoll = 200 * time.Millisecond
	// exitWait is how long an empty node has to stop.
	exitWait = time.Minute
)

var drainCommand = command{
	name: "drain", arguments: "[NODE]", maxArgs: 1,
	summary: "empty a node and stop it, or show the drains under way",
	help: `Makes a node refuse publishes, waits until it is empty, and stops it. It asks
first. The drain goes on if nsqctl is interrupted. With no NODE, it shows the
state of every node's drain, and what holds each one up.

  nsqctl drain q7.example.net:4151 --handover`,
	define: func(f *flag.FlagSet) body {
		d := new(drain)
		f.BoolVar(&d.handover, "handover", false, "move its volumes to other nodes, rather than wait for consumers")
		f.BoolVar(&d.stay, "stay", false, "leave the node running once it is empty")
		f.BoolVar(&d.detach, "no-wait", false, "start the drain and return")
		f.BoolVar(&d.cancel, "cancel", false, "end the drain: the node takes publishes again")
		return d.run
	},
}

type drain struct{ handover, stay, detach, cancel bool }

func (d *drain) run(ctx context.Context, s *session, args []string) error {
	name := cmp.Or(args...)
	switch {
	case name == "" && (*d != drain{} || len(args) > 0):
		return usagef("name the node")
	case d.cancel && *d != drain{cancel: true}:
		return usagef("--cancel goes with no other flag of drain")
	}
	c, err := s.discover(ctx, name)
	if err != nil {
		return err
	}
	act := s.client.DrainStatus
	switch {
	case d.cancel:
		act = s.client.CancelDrain
	case name != "":
		err := s.confirm(ctx, "This makes %s refuse publishes%s%s.", c.nodes[0].Name,
			when(d.handover, ", and move its messages to other nodes"), when(!d.stay, ", and stop once it is empty"))
		if err != nil {
			return err
		}
		act = func(ctx context.Context, addr string) (drainstate.Status, error) { return d.drive(ctx, s, addr) }
	}
	results := with(fleet.Each(ctx, c.nodes, func(ctx context.Context, n fleet.Node) (drainstate.Status, error) {
		return act(ctx, n.Address)
	}), c.lost)
	stopped := name != "" && !d.cancel && !d.stay && !d.detach
	return conclude(s, results, func(p *page) { drawDrains(p, results.OK(), stopped) })
}

// drive starts a drain and sees it through. It has the node put off its exit until it
// has seen it empty: otherwise a crash would look just like success.
func (d *drain) drive(ctx context.Context, s *session, addr string) (drainstate.Status, error) {
	wanted := drainstate.Options{Handover: d.handover, Exit: !d.stay}
	if d.detach {
		return s.client.StartDrain(ctx, addr, wanted)
	}
	watched := wanted
	if wanted.Exit {
		watched.ExitAfter = exitWait
	}
	state, err := s.client.StartDrain(ctx, addr, watched)
	if err != nil {
		return state, err
	}
	if state, err = s.awaitEmpty(ctx, addr, state); err != nil && ctx.Err() == nil {
		return state, err
	}
	if wanted.Exit {
		// A node that stops at once may not get to answer.
		_, err := s.client.StartDrain(context.WithoutCancel(ctx), addr, wanted)
		if err != nil && (ctx.Err() != nil || !gone(err)) {
			return state, fmt.Errorf("the drain goes on, but the node may stay up: %w", err)
		}
	}
	if ctx.Err() != nil {
		return state, errors.New("interrupted; the drain goes on, unless you --cancel it")
	}
	state.Options = wanted
	if !wanted.Exit {
		return state, nil
	}
	return state, s.awaitExit(ctx, addr)
}

func (s *session) awaitEmpty(ctx context.Context, addr string, state drainstate.Status) (_ drainstate.Status, err error) {
	var said time.Time
	for len(state.Blockers) > 0 {
		if time.Since(said) >= progressInterval {
			said = time.Now()
			first := state.Blockers[0]
			s.notef("%s left, %d moved; waiting for %s: %s", count(remaining(state), "message"), state.Moved, cmp.Or(blocked(first), "the node"), first.Reason)
		}
		if !tool.Sleep(ctx, drainPoll) {
			return state, ctx.Err()
		}
		if state, err = s.client.DrainStatus(ctx, addr); err != nil {
			return state, fmt.Errorf("it stopped answering before it was empty: %w", err)
		}
		if !state.Draining {
			return state, errors.New("someone cancelled the drain")
		}
	}
	return state, nil
}

func (s *session) awaitExit(ctx context.Context, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, exitWait)
	defer cancel()
	defer s.progress(ctx, saying("empty; waiting for the node to stop"))()
	for tool.Sleep(ctx, drainPoll) {
		// A supervisor may restart it between two looks.
		if state, err := s.client.DrainStatus(ctx, addr); ctx.Err() == nil && (gone(err) || err == nil && !state.Draining) {
			return nil
		}
	}
	return errors.New("it is empty, but has not stopped yet")
}

// gone reports whether an error is that of a daemon that has closed its port.
func gone(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && !op.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// remaining counts the messages of the blockers that name a topic. The others
// are about the same messages.
func remaining(d drainstate.Status) (n int64) {
	for _, b := range d.Blockers {
		if b.Topic != "" {
			n += b.Messages
		}
	}
	return n
}

func blocked(b drainstate.Blocker) string {
	return fleet.Target{Topic: b.Topic, Channel: b.Channel}.String()
}

func drawDrains(p *page, results fleet.Results[drainstate.Status], stopped bool) {
	p.table("NODE", "STATE", "HANDOVER", "MOVED", "LEFT")
	for _, r := range results {
		d := r.Value
		state := cmp.Or(when(stopped, "stopped"), when(!d.Draining, "serving"), when(len(d.Blockers) == 0, "empty"), "draining")
		p.row(r.Node.Name, state, when(d.Draining && d.Handover, "yes"), when(d.Draining, number(d.Moved)), when(d.Draining, number(remaining(d))))
	}
	for _, r := range results {
		if len(r.Value.Blockers) > 0 {
			p.table(r.Node.Name+" WAITS FOR", "MESSAGES", "REASON")
		}
		for _, b := range r.Value.Blockers {
			p.row(blocked(b), number(b.Messages), b.Reason)
		}
		if len(r.Value.Notes) > 0 {
			p.table(r.Node.Name + " KEEPS")
		}
		for _, note := range r.Value.Notes {
			p.row(note)
		}
	}
}
