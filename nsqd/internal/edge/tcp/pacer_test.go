package tcp

import (
	"testing"
	"time"
)

func TestPacer(t *testing.T) {
	const batches = 10_000
	for _, tc := range []struct {
		name                   string
		gap                    time.Duration // between batches, without a pause
		batch, gathered, spare int
		least, most            int // pauses
	}{
		{"a fast trickle is gathered", 30 * time.Microsecond, 1, 30, 1000, batches - minStreak, batches},
		{"lone messages never wait", 5 * time.Millisecond, 1, 1, 1000, 0, 0},
		{"nor do those of a consumer near its RDY", 30 * time.Microsecond, 1, 30, 20, 0, 0},
		{"nor do large batches", 30 * time.Microsecond, 200, 200, 2500, 0, 0},
		{"request and reply seldom wait", 100 * time.Microsecond, 1, 1, 1000, 1, batches / 500},
	} {
		var p pacer
		now, n, pauses := time.Second, tc.batch, 0
		for range batches {
			if p.pause(now, n, func() int { return tc.spare }) {
				now, n, pauses = now+gatherPause, tc.gathered, pauses+1
			} else {
				now, n = now+tc.gap, tc.batch
			}
		}
		if pauses < tc.least || pauses > tc.most {
			t.Errorf("%s: %d pauses, want %d to %d", tc.name, pauses, tc.least, tc.most)
		}
	}
}
