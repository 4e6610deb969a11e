package main

import (
	"flag"
	"strings"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const positionHelp = `A position is oldest, newest, time:-2h, time:2026-01-02T15:04:05Z, seq:N or
id:HEX. The last two mean something on one node only, so they need --node.`

// parseTarget reads TOPIC or TOPIC/CHANNEL.
func parseTarget(text string) (fleet.Target, error) {
	topic, channel, hasChannel := strings.Cut(text, "/")
	if !protocol.ValidName(topic) || hasChannel && !protocol.ValidName(channel) {
		return fleet.Target{}, usagef("%q is not the name of a topic, or TOPIC/CHANNEL", text)
	}
	return fleet.Target{Topic: topic, Channel: channel}, nil
}

// parseChannel reads TOPIC/CHANNEL.
func parseChannel(text string) (fleet.Target, error) {
	t, err := parseTarget(text)
	if err != nil || t.Channel == "" {
		return t, usagef("%q is not TOPIC/CHANNEL", text)
	}
	return t, nil
}

// parsePosition reads a position, and fixes a relative time.
func parsePosition(text string) (policy.Position, error) {
	p, err := action.ParsePosition(text)
	if err != nil {
		return p, usagef("position %q: %w", text, err)
	}
	return p, nil
}

// admit refuses a position that would mean something else on each holder.
func (h holders) admit(p policy.Position) error {
	if (p.Kind == policy.AtSeq || p.Kind == policy.AtID) && len(h.nodes)+len(h.unknown) > 1 {
		return usagef("%s means something on one node only; choose it with --node", p)
	}
	return nil
}

func nodeFlag(f *flag.FlagSet, node *string) {
	f.StringVar(node, "node", "", "work only on the node with this `name`, as 'status' shows it, or host")
}
