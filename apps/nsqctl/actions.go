package main

import (
	"context"
	"flag"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/protocol"
)

const asksHelp = `It first shows what each node would lose, and asks. If a node goes or comes back
before the answer, it asks again.`

var createCommand = targetCommand(action.Create, "make a topic or channel on every node",
	`Makes a topic on every node, or a channel on every node that has its topic. If
none has, it makes both everywhere.`)

var deleteCommand = targetCommand(action.Delete, "delete a topic or channel, with its messages",
	`Deletes a topic or channel on every node, and its name on the lookupds.

`+asksHelp+` So it does if messages arrive; the second
answer gives up those that still do.`)

var pauseCommand = targetCommand(action.Pause, "pause a topic or channel, for the whole cluster",
	`Stops a channel's deliveries, or the flow from a topic to its channels. It sets
paused in the policy of that name, so it holds for nodes that join or return.
With --node, and on stock NSQ, it is that node's own pause.`)

var unpauseCommand = targetCommand(action.Unpause, "resume a topic or channel",
	`Undoes a pause: the cluster's, and each node's own. It fails where another policy
keeps the topic or channel paused.`)

var emptyCommand = targetCommand(action.Empty, "drop the unfinished messages of a topic or channel",
	`Drops a channel's unfinished messages, or those of a topic that have not reached
its channels. Messages that arrive after it has counted them stay.

`+asksHelp)

// targetCommand returns the command for an action that takes only a topic or channel.
func targetCommand(verb action.Verb, summary, help string) command {
	return command{
		name: string(verb), arguments: "TOPIC[/CHANNEL]", minArgs: 1, maxArgs: 1, summary: summary, help: help,
		define: func(f *flag.FlagSet) body {
			request := action.Request{Verb: verb}
			nodeFlag(f, &request.Node)
			return func(ctx context.Context, s *session, args []string) error {
				t, err := parseTarget(args[0])
				if err != nil {
					return err
				}
				request.Topic, request.Channel = t.Topic, t.Channel
				return s.act(ctx, request)
			}
		},
	}
}

var trimCommand = command{
	name: "trim", arguments: "TOPIC POSITION", minArgs: 2, maxArgs: 2,
	summary: "delete a topic's stored messages before a position",
	help: `Deletes the finished messages that a topic retains, up to a position. To drop the
messages of one channel, use seek or empty.

  nsqctl trim orders time:-24h

` + asksHelp + "\n\n" + positionHelp,
	define: func(f *flag.FlagSet) body {
		request := action.Request{Verb: action.Trim}
		f.BoolVar(&request.Force, "force", false, "drop the unfinished messages before it too")
		nodeFlag(f, &request.Node)
		return func(ctx context.Context, s *session, args []string) error {
			t, err := parseTarget(args[0])
			if err != nil {
				return err
			} else if t.Channel != "" {
				return usagef("a topic's channels share its messages, so trim takes only %s; to drop those of one channel, run: nsqctl seek %s %s", t.Topic, t, args[1])
			}
			request.Topic = t.Topic
			return s.actAt(ctx, request, args[1])
		}
	},
}

var seekCommand = command{
	name: "seek", arguments: "TOPIC/CHANNEL POSITION", minArgs: 2, maxArgs: 2,
	summary: "move a channel, to replay or to skip",
	help: `Moves a channel on every node that has it. What lies after the position is
delivered, again if need be; what lies before it is finished. A relative time is
worked out once, so all nodes get the same one.

  nsqctl seek orders/billing time:-2h

` + asksHelp + "\n\n" + positionHelp,
	define: func(f *flag.FlagSet) body {
		request := action.Request{Verb: action.Seek}
		nodeFlag(f, &request.Node)
		return func(ctx context.Context, s *session, args []string) error {
			t, err := parseChannel(args[0])
			if err != nil {
				return err
			}
			request.Topic, request.Channel = t.Topic, t.Channel
			return s.actAt(ctx, request, args[1])
		}
	},
}

// actAt is act for a request that takes a position.
func (s *session) actAt(ctx context.Context, request action.Request, position string) error {
	at, err := parsePosition(position)
	if err != nil {
		return err
	}
	request.Position = at.String()
	return s.act(ctx, request)
}

var redriveCommand = command{
	name: "redrive", arguments: "TOPIC/CHANNEL", minArgs: 1, maxArgs: 1,
	summary: "give a channel its dead letters back, or discard them",
	help: `Returns dead letters to the channel that they died in, and to no other, with
their attempts reset. Name that channel, not the dead topic. 'peek --dead' shows
them and their ids. With --discard it counts them and asks first, and leaves
those that die meanwhile.

  nsqctl redrive orders/billing
  nsqctl redrive orders/billing --discard --id=0a1b2c3d4e5f6071`,
	define: func(f *flag.FlagSet) body {
		request := action.Request{Verb: action.Redrive}
		f.IntVar(&request.Limit, "limit", 0, "most dead letters on each node (default all)")
		f.Var((*tool.List)(&request.IDs), "id", "only the dead letter with this `id`; repeatable")
		discard := f.Bool("discard", false, "drop them for good")
		nodeFlag(f, &request.Node)
		return func(ctx context.Context, s *session, args []string) error {
			t, err := parseChannel(args[0])
			if err != nil {
				return err
			}
			if tool.Given(f, "limit") && request.Limit < 1 {
				return usagef("--limit must be positive")
			}
			for _, id := range request.IDs {
				if _, ok := protocol.ParseID([]byte(id)); !ok {
					return usagef("--id %q is not 16 lowercase hex digits", id)
				}
			}
			if request.Topic, request.Channel = t.Topic, t.Channel; *discard {
				request.Verb = action.Discard
			}
			return s.act(ctx, request)
		}
	},
}
