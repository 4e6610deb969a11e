package loglevel

import (
	"log/slog"
	"strings"
	"testing"
)

func TestLevels(t *testing.T) {
	for i, tc := range []struct {
		name  string
		level slog.Level
	}{
		{"debug", slog.LevelDebug}, {"info", slog.LevelInfo}, {"warn", slog.LevelWarn}, {"error", slog.LevelError}, {"fatal", Fatal},
	} {
		got, err := Parse(strings.ToUpper(tc.name))
		if err != nil || got != tc.level || Name(got) != tc.name || Number(got) != i+1 {
			t.Errorf("%s: got %v (%s, %d), %v", tc.name, got, Name(got), Number(got), err)
		}
	}
	if low, high := Name(-100), Name(100); low != "debug" || high != "fatal" {
		t.Errorf("levels out of range are %s and %s", low, high)
	}
	if _, err := Parse("loud"); err == nil || !strings.Contains(err.Error(), "debug, info") {
		t.Errorf("unknown level: %v", err)
	}
}
