package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/protocol"
)

var findMessagesCommand = command{
	name: "find", arguments: "TOPIC", minArgs: 1, maxArgs: 1,
	summary: "say where messages are, by key, id, header or body",
	help: `Shows the messages that match all the filters given, where each stands in each
channel, and their dead letters. It changes nothing. A key or an id is looked up;
the other filters alone scan the topic. Finished messages are found only while
retention keeps them.

  nsqctl find orders --key=o-1842
  nsqctl find orders --header=tenant=acme --contains=kettle --from=time:-2h

` + positionHelp,
	define: func(f *flag.FlagSet) body {
		q := &finder{flags: f, search: fleet.Search{Headers: url.Values{}}}
		f.StringVar(&q.search.Key, "key", "", "a `key` of the message")
		f.StringVar(&q.search.ID, "id", "", "the message's `id`")
		f.StringVar(&q.search.Dedup, "dedup", "", "the dedup `id` that it was published with")
		f.StringVar(&q.search.Contains, "contains", "", "`text` in its body")
		f.Func("header", "a header, as `name=value`; repeatable, and any value of one name will do", q.addHeader)
		f.StringVar(&q.from, "from", "oldest", "`position` at which to start")
		f.IntVar(&q.search.Limit, "limit", fleet.DefaultFindLimit, "most messages from each node")
		f.BoolVar(&q.full, "full", false, "show whole bodies, keys and headers")
		nodeFlag(f, &q.node)
		return q.run
	},
}

type finder struct {
	flags      *flag.FlagSet
	search     fleet.Search
	from, node string
	full       bool
}

func (q *finder) addHeader(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok || name == "" {
		return errors.New("want name=value")
	}
	url.Values(q.search.Headers).Add(name, value)
	return nil
}

// complete checks the flags, and fills in the rest of the search.
func (q *finder) complete(topic string) (err error) {
	s, filters := &q.search, len(q.search.Headers)
	for _, name := range []string{"key", "id", "dedup", "contains"} {
		if q.flags.Lookup(name).Value.String() != "" {
			filters++
		} else if tool.Given(q.flags, name) {
			return usagef("--%s is empty", name)
		}
	}
	s.Topic, s.ID = topic, strings.ToLower(s.ID)
	switch _, isID := protocol.ParseID([]byte(s.ID)); {
	case !protocol.ValidName(topic):
		return usagef("%q is not the name of a topic", topic)
	case filters == 0:
		return usagef("give at least one of --key, --id, --dedup, --header and --contains")
	case s.ID != "" && !isID:
		return usagef("--id must be 16 hex digits")
	case s.Limit < 1 || s.Limit > fleet.MaxPeek:
		return usagef("--limit must be from 1 to %d", fleet.MaxPeek)
	}
	s.From, err = parsePosition(q.from)
	return err
}

// findings is the JSON form of a search.
type findings struct {
	Complete bool `json:"complete"`
	fleet.Found
	Failed []nodeOutcome[struct{}] `json:"failed,omitempty"`
}

func (q *finder) run(ctx context.Context, s *session, args []string) error {
	if err := q.complete(args[0]); err != nil {
		return err
	}
	c, err := s.discover(ctx, q.node)
	if err != nil {
		return err
	}
	if err := (holders{nodes: c.nodes}).admit(q.search.From); err != nil {
		return err
	}
	result := findings{Found: s.client.Find(ctx, c.nodes, q.search)}
	failures := slices.Concat(result.Failures, c.lost)
	if !result.Exists && len(failures) == 0 {
		return fmt.Errorf("no node has the topic %s", q.search.Topic)
	}
	result.Complete, result.Failed = len(failures)+len(result.Rests) == 0, outcomeOf(with[struct{}](nil, failures)).Nodes
	if err := show(s, result, func(out *page) { q.draw(out, result) }); err != nil {
		return err
	}
	for _, rest := range result.Rests {
		if rest.Topic == q.search.Topic {
			s.notef("%s may have more; go on with --node=%[1]s --from=%s", rest.Node, rest.Next)
		} else {
			s.notef("%s may have more dead letters; search %s with --node=%[1]s --from=%[3]s", rest.Node, rest.Topic, rest.Next)
		}
	}
	return s.judge(len(c.nodes)+len(c.lost), failures)
}

func (q *finder) draw(out *page, found findings) {
	if len(found.Matches) == 0 {
		out.sayf("No stored message matches%s.", when(!found.Complete, ", in what was searched"))
	} else {
		out.table("NODE", "ID", "AGE", "CHANNEL", "STATE", "NOTE", "BODY")
	}
	for _, m := range found.Matches {
		channels := slices.Sorted(maps.Keys(m.Channels))
		if len(channels) == 0 {
			channels = []string{""}
		}
		for _, name := range channels {
			at := m.Channels[name]
			m.Holder, m.Deadline, m.Due = at.Holder, at.Deadline, at.Due
			notes := remarks(m.Message, q.full)
			if at.Attempts > 0 {
				notes = append(notes, count(at.Attempts, "attempt"))
			}
			out.row(m.Node, m.ID, ageOf(m.Message), name, cmp.Or(string(at.State), "no channel yet"), strings.Join(notes, "; "), bodyOf(m.Message, q.full))
		}
	}
	if len(found.DeadLetters) > 0 {
		out.table("NODE", "DEAD LETTER", "OF", "AGE", "CHANNEL", "STATE", "NOTE", "BODY")
	}
	for _, m := range found.DeadLetters {
		out.row(m.Node, m.ID, m.OriginID(), ageOf(m.Message), m.Origin().Channel, letterState(m), strings.Join(remarks(m.Message, q.full), "; "), bodyOf(m.Message, q.full))
	}
}

// letterState says whether a dead letter could still be redriven.
func letterState(m fleet.Match) string {
	switch state := m.Channels[fleet.HeldChannel].State; state {
	case fleet.Waiting, fleet.Deferred, fleet.InFlight:
		return "held in " + m.Topic
	case fleet.Cancelled:
		return string(state)
	}
	return "redriven or discarded"
}
