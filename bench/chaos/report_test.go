//go:build linux

package main

import (
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/bench/chaos/internal/history"
)

func TestIgnoredRequeueDelaysAreNoticed(t *testing.T) {
	long := slices.Repeat([]history.Delivery{{Attempts: 1, Delay: 5 * time.Second}}, 100)
	for _, tc := range []struct {
		name    string
		history history.History
		want    bool
	}{
		{"only publishes are deferred", history.History{Deliveries: long, Deferrals: []history.Deferral{{}}}, true},
		{"a requeue is deferred", history.History{Deliveries: long, Deferrals: []history.Deferral{{Attempts: 1}}}, false},
		{"too few to tell", history.History{Deliveries: long[:10]}, false},
	} {
		if got := requeuesUnseen(&tc.history); got != tc.want {
			t.Errorf("%s: got %t, want %t", tc.name, got, tc.want)
		}
	}
}
