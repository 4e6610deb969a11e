package retention

import (
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

func TestPlan(t *testing.T) {
	const now = int64(time.Hour) // the segment's messages are that old
	one := func(sealed bool, bytes int64, needed int) []Segment {
		return []Segment{{diskqueue.Segment{First: 1, End: 81, Count: 80, Bytes: bytes, Sealed: sealed}, needed}}
	}
	type summary struct {
		seal       bool
		free, thin int
		again      time.Duration
	}
	for _, tc := range []struct {
		name  string
		topic Topic
		later time.Duration // between a first plan and the one that counts
		want  summary
	}{
		{"what nobody needs is freed", Topic{Segments: one(true, 1, 0), Horizon: 81}, 0, summary{free: 1}},
		{"not past the horizon", Topic{Segments: one(true, 1, 0), Horizon: 80}, 0, summary{}},
		{"not while retained", Topic{Segments: one(true, 1, 0), Horizon: 81, Retention: 3 * time.Hour}, 0, summary{again: 2 * time.Hour}},
		{"a sparse one waits", Topic{Segments: one(true, 1, 10), Horizon: 81}, 0, summary{again: sparseFor}},
		{"and is then thinned", Topic{Segments: one(true, 1, 10), Horizon: 81}, sparseFor, summary{thin: 1, again: thinEvery}},
		{"a dense one stays", Topic{Segments: one(true, 1, 11), Horizon: 81}, sparseFor, summary{}},
		{"an old one is sealed", Topic{Segments: one(false, 1, 80), SegmentAge: time.Hour}, 0, summary{seal: true}},
		{"and a flood", Topic{Segments: one(false, FloodBytes, 40), Flowing: true}, 0, summary{seal: true}},
		{"and a quiet one", Topic{Segments: one(false, quietBytes, 0), Horizon: 81}, 0, summary{seal: true}},
		{"not a busy one", Topic{Segments: one(false, quietBytes, 0), Horizon: 81, LastPublish: now}, 0, summary{again: quietAfter}},
	} {
		var p Planner
		p.Plan(&tc.topic, now, now)
		plan := p.Plan(&tc.topic, now+int64(tc.later), now)
		if got := (summary{plan.Seal, len(plan.Free), len(plan.Thin), plan.Again}); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", tc.name, got, tc.want)
		}
	}
}
