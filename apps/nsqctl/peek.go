package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/policy"
)

// shortBody is how many characters of a body a table shows, without --full.
const shortBody = 60

var peekCommand = command{
	name: "peek", arguments: "TOPIC[/CHANNEL]", minArgs: 1, maxArgs: 1,
	summary: "show messages without consuming them",
	help: `Shows a channel's unfinished messages or dead letters, or reads a topic's log.
It changes nothing.

  nsqctl peek orders/billing --state=in_flight     who holds what
  nsqctl peek orders/billing --dead                what 'redrive' would return
  nsqctl peek orders --from=time:-2h               the log, finished messages too

` + positionHelp,
	define: func(f *flag.FlagSet) body {
		p := &peek{flags: f}
		f.StringVar((*string)(&p.state), "state", string(fleet.Waiting), "`which` of a channel's messages: ready, in_flight or deferred")
		f.BoolVar(&p.dead, "dead", false, "show a channel's dead letters")
		f.StringVar(&p.from, "from", "oldest", "`position` at which to start reading a topic")
		f.IntVar(&p.limit, "limit", 10, "most messages from each node")
		f.BoolVar(&p.full, "full", false, "show whole bodies, keys and headers")
		nodeFlag(f, &p.node)
		return p.run
	},
}

type peek struct {
	flags      *flag.FlagSet
	state      fleet.State
	from, node string
	limit      int
	dead, full bool
}

func (p *peek) check(t fleet.Target) error {
	switch hasState := tool.Given(p.flags, "state"); {
	case p.limit < 1 || p.limit > fleet.MaxPeek:
		return usagef("--limit must be from 1 to %d", fleet.MaxPeek)
	case !slices.Contains([]fleet.State{fleet.Waiting, fleet.InFlight, fleet.Deferred}, p.state):
		return usagef("--state must be ready, in_flight or deferred")
	case t.Channel == "" && (hasState || p.dead):
		return usagef("--state and --dead are for TOPIC/CHANNEL")
	case t.Channel != "" && tool.Given(p.flags, "from"):
		return usagef("--from is for a topic, not a channel")
	case hasState && p.dead:
		return usagef("use --state or --dead, not both")
	}
	return nil
}

func (p *peek) run(ctx context.Context, s *session, args []string) error {
	t, err := parseTarget(args[0])
	if err = cmp.Or(err, p.check(t)); err != nil {
		return err
	}
	from, err := parsePosition(p.from)
	if err != nil {
		return err
	}
	h, err := s.locate(ctx, t, p.node)
	if err != nil {
		return err
	}
	if err := h.admit(from); err != nil {
		return err
	}
	pages := onEach(ctx, h, func(ctx context.Context, n fleet.Node) (peeked, error) {
		if t.Channel == "" {
			return p.readLog(ctx, s.client, n, t.Topic, from)
		}
		return p.readChannel(ctx, s.client, n, t)
	})
	err = conclude(s, pages, func(out *page) { p.draw(out, pages) })
	for _, r := range pages {
		if r.Value.More {
			s.notef("%s has more; %s", r.Node.Name, cmp.Or(
				when(t.Channel == "", "go on with --node="+r.Node.Name+" --from="+r.Value.Next),
				when(len(r.Value.Messages) == p.limit && p.limit < fleet.MaxPeek, "raise --limit to see them"),
				"one answer holds no more than these"))
		}
	}
	return err
}

// peeked is what one node showed.
type peeked struct {
	fleet.Page
	More bool `json:"more"`
}

func (p *peek) readLog(ctx context.Context, client *fleet.Client, n fleet.Node, topic string, from policy.Position) (peeked, error) {
	shown, err := client.Read(ctx, n.Address, topic, from, p.limit)
	if err != nil {
		return peeked{}, err
	}
	next, err := policy.ParsePosition(shown.Next)
	if err != nil {
		return peeked{}, fmt.Errorf("the position %q in its answer: %w", shown.Next, err)
	}
	rest, err := client.Read(ctx, n.Address, topic, next, 1)
	return peeked{shown, len(rest.Messages) > 0}, err
}

func (p *peek) readChannel(ctx context.Context, client *fleet.Client, n fleet.Node, t fleet.Target) (peeked, error) {
	if p.dead { // no figure counts one channel's share of a dead topic
		found, err := client.DeadLetters(ctx, n.Address, t, min(p.limit+1, fleet.MaxPeek))
		return peeked{fleet.Page{Messages: found.Messages[:min(p.limit, len(found.Messages))]}, len(found.Messages) > p.limit}, err
	}
	shown, err := client.Peek(ctx, n.Address, t, p.state, p.limit)
	if err != nil {
		return peeked{}, err
	}
	stats, err := client.Stats(ctx, n.Address, fleet.Filter{Topic: t.Topic, Channel: t.Channel})
	c, _ := stats.Channel(t.Topic, t.Channel)
	held := map[fleet.State]int64{fleet.Waiting: c.Depth, fleet.InFlight: c.InFlight, fleet.Deferred: c.Deferred}[p.state]
	return peeked{shown, len(shown.Messages) > 0 && held > int64(len(shown.Messages))}, err
}

// draw lists the messages of all nodes, oldest first.
func (p *peek) draw(out *page, pages fleet.Results[peeked]) {
	type located struct {
		node string
		fleet.Message
	}
	var messages []located
	for _, r := range pages {
		for _, m := range r.Value.Messages {
			messages = append(messages, located{r.Node.Name, m})
		}
	}
	slices.SortStableFunc(messages, func(a, b located) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	out.table("NODE", "ID", "SEQ", "AGE", "ATTEMPTS", "NOTE", "BODY")
	for _, m := range messages {
		out.row(m.node, m.ID, number(m.Seq), ageOf(m.Message), number(m.Attempts), strings.Join(remarks(m.Message, p.full), "; "), bodyOf(m.Message, p.full))
	}
}

func ageOf(m fleet.Message) string { return span(time.Since(time.Unix(0, m.Timestamp))) }

func bodyOf(m fleet.Message, full bool) string { return shorten(m.Body+string(m.BodyBase64), full) }

func shorten(text string, full bool) string {
	if short := fmt.Sprintf("%.*s", shortBody, text); !full && short != text {
		return fmt.Sprintf("%s... (%s)", short, size(int64(len(text))))
	}
	return text
}

func remarks(m fleet.Message, full bool) (notes []string) {
	if m.Holder != "" {
		notes = append(notes, fmt.Sprintf("held by %s for %s more", m.Holder, span(time.Until(time.Unix(0, m.Deadline)))))
	}
	if m.Due != 0 {
		notes = append(notes, "due in "+span(time.Until(time.Unix(0, m.Due))))
	}
	if m.Priority != "" {
		notes = append(notes, m.Priority+" priority")
	}
	if !full {
		notes = append(notes, m.Headers["millrace-cause"]...)
		for _, reason := range m.Headers["millrace-reason"] {
			notes = append(notes, shorten(reason, full))
		}
		return notes
	}
	if len(m.Keys) > 0 {
		notes = append(notes, "keys "+strings.Join(m.Keys, ","))
	}
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		notes = append(notes, name+": "+strings.Join(m.Headers[name], ","))
	}
	return notes
}
