package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/protocol"
)

var redriveCommand = command{
	name: "redrive", arguments: "TOPIC/CHANNEL", minArgs: 1, maxArgs: 1,
	summary: "give a channel its dead letters back, or discard them",
	help: `Returns dead letters to the channel that they died in, and to no other, with
their attempts reset. Name that channel, not the dead topic. 'peek --dead' shows
them and their ids. With --discard it asks first.

  nsqctl redrive orders/billing
  nsqctl redrive orders/billing --discard --id=0a1b2c3d4e5f6071`,
	define: func(f *flag.FlagSet) body {
		r := &redrive{flags: f}
		f.IntVar(&r.options.Limit, "limit", 0, "most dead letters on each node (default all)")
		f.Var((*tool.List)(&r.options.IDs), "id", "only the dead letter with this `id`; repeatable")
		f.BoolVar(&r.options.Discard, "discard", false, "drop them for good")
		nodeFlag(f, &r.node)
		return r.run
	},
}

type redrive struct {
	flags   *flag.FlagSet
	options fleet.RedriveOptions
	node    string
}

func (r *redrive) check() error {
	if tool.Given(r.flags, "limit") && r.options.Limit < 1 {
		return usagef("--limit must be positive")
	}
	for _, id := range r.options.IDs {
		if _, ok := protocol.ParseID([]byte(id)); !ok {
			return usagef("--id %q is not 16 lowercase hex digits", id)
		}
	}
	return nil
}

func (r *redrive) run(ctx context.Context, s *session, args []string) error {
	t, err := parseChannel(args[0])
	if err = cmp.Or(err, r.check()); err != nil {
		return err
	}
	h, err := s.locate(ctx, t, r.node)
	if err != nil {
		return err
	}
	o := r.options
	held := func(ctx context.Context) string { return count(s.countHeld(ctx, h, t), "message") }
	if o.Discard {
		which := cmp.Or(when(len(o.IDs) > 0, count(len(o.IDs), "dead letter")),
			when(o.Limit > 0, "up to "+count(o.Limit, "dead letter")+" a node"), "every dead letter")
		if err := s.confirm(ctx, "This drops %s of %s for good, on %s. Its dead topic holds %s.", which, t, h.reach(), held(ctx)); err != nil {
			return err
		}
	}

	stop := s.progress(ctx, func(ctx context.Context) string { return "the dead topic still holds " + held(ctx) })
	results := onEach(ctx, h, func(ctx context.Context, n fleet.Node) (fleet.Redriven, error) {
		return s.patient().Redrive(ctx, n.Address, t, o)
	})
	stop()
	var total int64
	for _, r := range results {
		total += r.Value.Redriven + r.Value.Discarded
	}
	err = conclude(s, results, func(p *page) {
		p.table("NODE", "REDRIVEN", "DISCARDED")
		for _, r := range results.OK() {
			p.row(r.Node.Name, number(r.Value.Redriven), number(r.Value.Discarded))
		}
	})
	if err == nil && o.Limit == 0 && total < int64(len(o.IDs)) {
		return fmt.Errorf("found %d of the %s named", total, count(len(o.IDs), "dead letter"))
	}
	return err
}

// countHeld counts the messages in t's dead topic, on the nodes that answer.
func (s *session) countHeld(ctx context.Context, h holders, t fleet.Target) (total int64) {
	for _, r := range fleet.Each(ctx, h.nodes, func(ctx context.Context, n fleet.Node) (int64, error) {
		held, err := s.client.Held(ctx, n.Address, t)
		if err != nil {
			return 0, err
		}
		stats, err := s.client.Stats(ctx, n.Address, fleet.Filter{Topic: held.Topic, Channel: held.Channel})
		c, _ := stats.Channel(held.Topic, held.Channel)
		return c.Unfinished(), err
	}) {
		total += r.Value
	}
	return total
}
