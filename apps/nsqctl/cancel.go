package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/protocol"
)

var cancelCommand = command{
	name: "cancel", arguments: "TOPIC", minArgs: 1, maxArgs: 1,
	summary: "take messages from every channel by key or id, or erase them",
	help: `Finishes the unfinished messages with a key, or the one with an id, on every
channel of every node, for good. Later messages with that key are not affected.
With --erase it asks first, takes finished messages and dead letters too, and
removes their bytes from disk. Copies that were forwarded to another topic stay.
After a partial result, run it again.

  nsqctl cancel reminders --key=order-1842
  nsqctl cancel orders --key=customer-77 --erase`,
	define: func(f *flag.FlagSet) body {
		c := new(cancel)
		f.StringVar(&c.Key, "key", "", "the messages with this `key`")
		f.StringVar(&c.ID, "id", "", "the message with this `id`")
		f.BoolVar(&c.Erase, "erase", false, "also take finished ones and dead letters, and remove their bytes")
		return c.run
	},
}

type cancel struct{ fleet.Cancellation }

// parse returns the messages' description in a question.
func (c *cancel) parse(topic string) (which string, err error) {
	t, err := parseTarget(topic)
	_, validID := protocol.ParseID([]byte(c.ID))
	switch c.Topic = t.Topic; {
	case err != nil:
		return "", err
	case t.Channel != "":
		return "", usagef("a cancel is for every channel: name only the topic %s", t.Topic)
	case (c.Key == "") == (c.ID == ""):
		return "", usagef("give either --key or --id")
	case c.Key != "":
		return fmt.Sprintf("every message with the key %q", c.Key), nil
	case !validID:
		return "", usagef("--id %q is not 16 lowercase hex digits", c.ID)
	}
	return "the message " + c.ID, nil
}

func (c *cancel) run(ctx context.Context, s *session, args []string) error {
	which, err := c.parse(args[0])
	if err != nil {
		return err
	}
	if c.Erase {
		if err := s.confirm(ctx, "This erases %s from %s and its dead letters, finished or not, on all nodes. It can't be undone.", which, c.Topic); err != nil {
			return err
		}
	}
	all, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	client := s.client
	if c.Erase {
		client = s.patient()
	}
	stop := s.progress(ctx, saying("waiting for the nodes"))
	results := with(client.Cancel(ctx, all.nodes, c.Cancellation), action.Departed(all.members, all.nodes))
	stop()
	if !slices.ContainsFunc(results, func(r fleet.Result[fleet.Tally]) bool { return r.Err != nil || !r.Value.NoTopic }) {
		return fmt.Errorf("no node has the topic %s", c.Topic)
	}
	return conclude(s, results, func(p *page) {
		p.table("NODE", cmp.Or(when(c.Erase, "ERASED"), "CANCELLED"), "DEAD LETTERS")
		for _, r := range results.OK() {
			p.row(r.Node.Name, number(r.Value.Cancelled), number(r.Value.DeadLetters))
		}
	})
}
