package main

import (
	"cmp"
	"context"
	"flag"

	"github.com/millrace/millrace/apps/internal/fleet"
)

var seekCommand = command{
	name: "seek", arguments: "TOPIC/CHANNEL POSITION", minArgs: 2, maxArgs: 2,
	summary: "move a channel, to replay or to skip",
	help: `Moves a channel on every node that has it. What lies after the position is
delivered, again if need be; what lies before it is finished. A relative time is
worked out once, so all nodes get the same one. It asks first.

  nsqctl seek orders/billing time:-2h

` + positionHelp,
	define: func(f *flag.FlagSet) body {
		var node string
		nodeFlag(f, &node)
		return func(ctx context.Context, s *session, args []string) error {
			return seek(ctx, s, args[0], args[1], node)
		}
	},
}

func seek(ctx context.Context, s *session, channel, position, node string) error {
	t, err := parseChannel(channel)
	if err != nil {
		return err
	}
	to, err := parsePosition(position)
	if err != nil {
		return err
	}
	h, err := s.locate(ctx, t, node)
	if err != nil {
		return err
	}
	if err := h.admit(to); err != nil {
		return err
	}
	err = s.confirm(ctx, "This moves %s to %s on %s. It has %s; any before that position are skipped.",
		t, to, h.reach(), count(h.channel.Unfinished(), "unfinished message"))
	if err != nil {
		return err
	}

	stop := s.progress(ctx, saying("seeking"))
	moves := onEach(ctx, h, func(ctx context.Context, n fleet.Node) (fleet.Sought, error) {
		return s.patient().Seek(ctx, n.Address, t, to)
	})
	stop()
	err = show(s, struct {
		To string `json:"to"`
		outcome[fleet.Sought]
	}{to.String(), outcomeOf(moves)}, func(p *page) {
		p.table("NODE", "PREVIOUS", "POSITION")
		for _, r := range moves.OK() {
			p.row(r.Node.Name, r.Value.Previous, r.Value.Position)
		}
		if len(moves.OK()) > 0 {
			p.gap()
			p.sayf("Moved to %s. While a node keeps the messages, a seek to its PREVIOUS with --node goes back.", to)
		}
	})
	return cmp.Or(err, s.judge(len(moves), moves.Failures()))
}
