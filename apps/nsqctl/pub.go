package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// maxPublish bounds what pub reads from standard input.
const maxPublish = 64 << 20

var pubCommand = command{
	name: "pub", arguments: "TOPIC[/CHANNEL][?OPTIONS] [BODY...]", minArgs: 1, maxArgs: math.MaxInt,
	summary: "publish messages",
	help: `Publishes each BODY, or else each line of standard input, on one node: all of them
or none. With a channel they go to that one alone. It prints the node and the ids.

  nsqctl pub orders '{"order":"o-1842"}'
  nsqctl pub 'orders?key=eu.paid&defer=60000' < orders.jsonl`,
	define: func(f *flag.FlagSet) body {
		var node string
		nodeFlag(f, &node)
		whole := f.Bool("whole", false, "publish all of standard input as one message")
		return func(ctx context.Context, s *session, args []string) error {
			name, options, _ := strings.Cut(args[0], "?")
			t, err := parseTarget(name)
			if err != nil {
				return err
			}
			bodies, err := s.bodies(args[1:], *whole)
			if err != nil {
				return err
			}
			return s.publish(ctx, t, options, node, bodies)
		}
	},
}

// bodies returns the messages in the arguments or, without any, in standard input.
func (s *session) bodies(args []string, whole bool) (bodies [][]byte, err error) {
	if len(args) > 0 {
		if whole || slices.Contains(args, "") {
			return nil, usagef("a BODY can't be empty, or go with --whole")
		}
		for _, arg := range args {
			bodies = append(bodies, []byte(arg))
		}
		return bodies, nil
	}
	input, err := io.ReadAll(io.LimitReader(s.in, maxPublish+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("standard input: %w", err)
	case len(input) > maxPublish:
		return nil, fmt.Errorf("standard input is over %s; to_nsq publishes streams", size(maxPublish))
	case whole:
		bodies = [][]byte{input}
	case bytes.HasPrefix(input, []byte("\xff\xfe")), bytes.HasPrefix(input, []byte("\xfe\xff")):
		return nil, errors.New("standard input is UTF-16; convert it to UTF-8, or publish it as it is with --whole")
	default:
		for line := range bytes.Lines(bytes.TrimPrefix(input, []byte("\ufeff"))) {
			bodies = append(bodies, bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")))
		}
	}
	if bodies = slices.DeleteFunc(bodies, func(b []byte) bool { return len(b) == 0 }); len(bodies) == 0 {
		return nil, errors.New("standard input has no message")
	}
	return bodies, nil
}

func (s *session) publish(ctx context.Context, t fleet.Target, options, only string, bodies [][]byte) error {
	if t.Channel != "" {
		options = strings.TrimSuffix("to="+url.QueryEscape(t.Channel)+"&"+options, "&")
	}
	node, stock, err := s.chooseNode(ctx, t, only, options != "")
	if err != nil {
		return err
	}
	if stock && options != "" {
		return fmt.Errorf("%s is stock NSQ, which takes no options and can't publish to one channel", node.Name)
	}
	stored, err := s.client.Publish(ctx, node.Address, t.Topic+when(options != "", "?"+options), bodies, stock)
	if err != nil { // no other node is tried, as this one may have stored them
		return fmt.Errorf("%s: %w", node.Name, err)
	}
	return show(s, outcomeOf(fleet.Results[fleet.Published]{{Node: node, Value: stored}}), func(p *page) {
		if stored.Duplicate {
			p.sayf("Published nothing: %s has seen that dedup id.", node.Name)
		} else {
			p.sayf("Published %s on %s.", count(len(bodies), "message"), node.Name)
		}
		for _, id := range stored.IDs {
			p.sayf("%s", id)
		}
	})
}

// chooseNode returns the node that suits a publish best. In order: it is not draining,
// understands the options, has the target, is not stock NSQ, and is the one at --address.
func (s *session) chooseNode(ctx context.Context, t fleet.Target, only string, options bool) (node fleet.Node, stock bool, err error) {
	c, err := s.discover(ctx, only)
	if err != nil {
		return node, false, err
	}
	stats := s.gather(ctx, c, fleet.Filter{Topic: t.Topic})
	if len(stats.OK()) == 0 {
		return node, false, errors.Join(errors.New("no node answers"), stats.Failures().Err())
	}
	merit := func(r fleet.Result[fleet.Stats]) (n int) {
		_, has := r.Value.Topic(t.Topic)
		if t.Channel != "" {
			_, has = r.Value.Channel(t.Topic, t.Channel)
		}
		stock := r.Value.MillraceVersion == ""
		for _, holds := range []bool{!r.Value.Draining, !options || !stock, has, !stock, r.Node.Address == s.address} {
			if n *= 2; holds {
				n++
			}
		}
		return n
	}
	best := slices.MaxFunc(stats.OK(), func(a, b fleet.Result[fleet.Stats]) int { return merit(a) - merit(b) })
	return best.Node, best.Value.MillraceVersion == "", nil
}
