package main

import (
	"context"
	"flag"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/pkg/protocol"
)

var cancelCommand = command{
	name: "cancel", arguments: "TOPIC", minArgs: 1, maxArgs: 1,
	summary: "take messages from every channel by key or id, or erase them",
	help: `Finishes the unfinished messages with a key, or the one with an id, on every
channel of every node, for good, and drops their dead letters. Later messages
with that key are not affected. With --erase it takes finished messages too, and
removes the bytes from disk. Copies that were forwarded to another topic stay.
After a partial result, run it again.

` + asksHelp + `

  nsqctl cancel reminders --key=order-1842
  nsqctl cancel orders --key=customer-77 --erase`,
	define: func(f *flag.FlagSet) body {
		request := action.Request{Verb: action.Cancel}
		f.StringVar(&request.Key, "key", "", "the messages with this `key`")
		f.StringVar(&request.ID, "id", "", "the message with this `id`")
		erase := f.Bool("erase", false, "also take finished ones, and remove the bytes from disk")
		return func(ctx context.Context, s *session, args []string) error {
			t, err := parseTarget(args[0])
			_, validID := protocol.ParseID([]byte(request.ID))
			switch request.Topic = t.Topic; {
			case err != nil:
				return err
			case t.Channel != "":
				return usagef("a cancel is for every channel: name only the topic %s", t.Topic)
			case (request.Key == "") == (request.ID == ""):
				return usagef("give either --key or --id")
			case request.ID != "" && !validID:
				return usagef("--id %q is not 16 lowercase hex digits", request.ID)
			case *erase:
				request.Verb = action.Erase
			}
			return s.act(ctx, request)
		}
	},
}
