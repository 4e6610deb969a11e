package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

// danger says what a change to a policy (nil deletes it) may destroy at once,
// given the cluster's policies. It returns "" for a change that is harmless.
func danger(policies []policy.Policy, patterns fleet.Target, change fields) string {
	var current fields
	var retention time.Duration // the longest that the change might cut short
	for _, p := range policies {
		if p.Topic == patterns.Topic && p.Channel == patterns.Channel {
			current = p.Fields
		}
		if policy.Match(p.Topic, patterns.Topic) || policy.Match(patterns.Topic, p.Topic) {
			kept, _ := policy.ParseDuration(fieldText(p.Fields["retention"]))
			retention = max(retention, kept)
		}
	}
	if change == nil {
		return when(current != nil, fmt.Sprintf("This deletes the policy %s: %s.", patterns, describeFields(current)))
	}

	var risky []string
	for _, name := range slices.Sorted(maps.Keys(change)) {
		text, drops := fieldText(change[name]), false
		switch name {
		case "max_age", "max_bytes", "max_depth":
			drops = !slices.Contains([]string{"", "none", "0", "0s"}, text)
		case "on_full":
			drops = text == "drop_oldest"
		case "retention":
			kept, _ := policy.ParseDuration(text)
			drops = kept < retention
		}
		if name == "scope" && text != "cluster" && fieldText(current[name]) == "cluster" {
			return fmt.Sprintf("This ends the cluster-wide order, dedup and transactions of %s. What is stored drains where it is.", patterns)
		}
		if drops {
			risky = append(risky, name)
		}
	}
	return when(len(risky) > 0, fmt.Sprintf("Changing %s for %s can drop messages at once, on every node.", strings.Join(risky, " and "), patterns))
}
