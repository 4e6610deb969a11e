package main

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

func TestRates(t *testing.T) {
	before := fleet.Channel{Messages: 100, Depth: 10}
	for _, tc := range []struct {
		name    string
		now     fleet.Channel
		elapsed time.Duration
		want    string
	}{
		{"truncated", fleet.Channel{Messages: 201, Depth: 50}, 2 * time.Second, "     50      30 |"},
		{"under a second", fleet.Channel{Messages: 110}, 500 * time.Millisecond, "     20      40 |"},
		{"after a restart", fleet.Channel{Messages: 3}, time.Second, "      0       0 |"},
	} {
		if got := row(before, tc.now, tc.elapsed); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}
