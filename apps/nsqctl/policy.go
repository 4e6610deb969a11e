package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
)

var policyCommand = command{
	name: "policy", arguments: "[list | show | set | unset | delete] [TOPIC[/CHANNEL]] [FIELD[=VALUE]...] | export | diff FILE | apply FILE", maxArgs: math.MaxInt,
	summary: "list, explain and change policies",
	help: `A policy sets fields for the topics, or channels, that match a name or a glob.

  nsqctl policy list                                   every policy
  nsqctl policy show orders/billing                    the values in effect, and their sources
  nsqctl policy set 'orders*' retention=72h            add or change fields
  nsqctl policy set 'orders/eu' 'bind=eu.*,all' max_attempts=5
  nsqctl policy unset 'orders/eu' bind                 remove fields
  nsqctl policy delete 'orders*'                       remove the policy
  nsqctl policy export > policies.toml                 all of them, as [[policy]] tables
  nsqctl policy diff policies.toml                     exit with 1 if the cluster's differ
  nsqctl policy apply policies.toml [--prune]          show the changes, ask, and make them

Topic fields: sync, retention, segment_age, max_age, max_bytes, on_full,
dedup_window, prepare_ttl, paused, replicas, scope.
Channel fields: start, delivery, msg_timeout, max_attempts, dead_topic,
retry_backoff, max_depth, rate, requeue_on_disconnect, paused, bind, order,
fair, forward_to.

Export leaves out what 'nsqctl pause' has set. Diff and apply let such a pause be,
even with --prune, unless the file gives paused a value in that policy.

It asks before it deletes a policy, before a change that can drop messages, and
before it adds a channel to a topic that has others, since that may be a typo.`,
	define: definePolicy,
}

// fields are a policy's, or a change to them, in which null removes one.
type fields = action.Fields

func runPolicy(ctx context.Context, s *session, args []string) error {
	if len(args) == 0 || len(args) == 1 && args[0] == "list" {
		return showPolicy(ctx, s, fleet.Target{})
	}
	if len(args) < 2 {
		return usagef("expected list, or one of show, set, unset and delete with TOPIC[/CHANNEL]")
	}
	verb, words := args[0], args[2:]
	topic, channel, hasChannel := strings.Cut(args[1], "/")
	if topic == "" || hasChannel && channel == "" {
		return usagef("%q is not TOPIC or TOPIC/CHANNEL", args[1])
	}
	patterns := fleet.Target{Topic: topic, Channel: channel}
	switch {
	case verb == "show" && len(words) == 0:
		return showPolicy(ctx, s, patterns)
	case verb == "delete" && len(words) == 0:
		return writePolicy(ctx, s, patterns, nil)
	case (verb == "set" || verb == "unset") && len(words) > 0:
		change, err := parseChange(words, verb == "unset")
		if err != nil {
			return err
		}
		return writePolicy(ctx, s, patterns, change)
	}
	return usagef("expected show or delete with no fields, or set or unset with some")
}

// parseChange reads FIELD=VALUE words, or the FIELD words of an unset.
func parseChange(words []string, unset bool) (fields, error) {
	change := make(fields)
	for _, word := range words {
		switch name, text, hasValue := strings.Cut(word, "="); {
		case unset && !hasValue:
			change[name] = json.RawMessage("null")
		case !unset && hasValue:
			change[name] = action.FieldValue(name, text)
		default:
			return nil, usagef("%q is not %s", word, cmp.Or(when(unset, "a field's name"), "FIELD=VALUE"))
		}
	}
	return change, nil
}

func describeFields(f fields) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		words = append(words, name+"="+action.FieldText(f[name]))
	}
	return strings.Join(words, " ")
}

// policies reads the policies that match t, and returns the address that served
// them: --address, or a node if that is a stock lookupd.
func (s *session) policies(ctx context.Context, t fleet.Target) (known fleet.Policies, addr string, err error) {
	addr = s.address
	if known, err = s.client.Policies(ctx, addr, t); errors.Is(err, fleet.ErrUnsupported) {
		c, discoverErr := s.discover(ctx, "")
		if discoverErr != nil {
			return known, "", discoverErr
		}
		for _, n := range c.nodes {
			if known, err := s.client.Policies(ctx, n.Address, t); err == nil {
				s.notef("%s is stock NSQ; asking %s", addr, n.Name)
				return known, n.Address, nil
			}
		}
	}
	if err != nil {
		return known, "", fmt.Errorf("%s: %w", addr, err)
	}
	return known, addr, nil
}

// writePolicy merges a change into a policy, or with nil deletes the policy.
func writePolicy(ctx context.Context, s *session, patterns fleet.Target, change fields) error {
	request := action.Request{Verb: action.SetPolicy, Topic: patterns.Topic, Channel: patterns.Channel, Fields: change}
	if change == nil {
		request.Verb = action.DeletePolicy
	}
	_, result, err := s.carryOut(ctx, request)
	if err != nil {
		return err
	}
	err = show(s, result.Receipt, func(p *page) {
		if now := result.Receipt.Policy; now != nil {
			p.sayf("The policy %s is now: %s", patterns, cmp.Or(describeFields(now.Fields), "empty"))
		} else if result.Receipt.Saved != nil {
			p.sayf("There is now no policy %s.", patterns)
		}
		drawResult(p, result)
	})
	return cmp.Or(err, s.judgeResult(result))
}
