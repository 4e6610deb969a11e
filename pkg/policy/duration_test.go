package policy

import (
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "0d": 0, "7d": 7 * day, "1.5d": 36 * time.Hour, ".5d": 12 * time.Hour,
		"1d12h30m": 36*time.Hour + 30*time.Minute, "-2d1h": -49 * time.Hour, "+1d": day, "106751d": 106751 * day,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "7", "d", ".d", "1.2.3d", "7D", "7 d", "7days", "1d2", "1d0", "1d-1h", "1d1d", "1h1d", "--1d", "106752d", "106751d24h", "1w"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is taken for %v", text, got)
		}
	}
}

func TestDaysInPoliciesAndPositions(t *testing.T) {
	s := NewSet([]Policy{must(t, "t", `{"retention":"7d","dedup_window":"1d1h"}`)}, nil)
	if got := s.Topic("t", false); got.Retention != 168*time.Hour || got.DedupWindow != 25*time.Hour {
		t.Errorf("got %+v", got)
	}
	if p, err := ParsePosition("time:-2d"); p.Ago != 48*time.Hour || err != nil {
		t.Errorf("got %+v, %v", p, err)
	}
}
