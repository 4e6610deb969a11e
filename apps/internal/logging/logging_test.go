package logging

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/loglevel"
)

func TestTextLines(t *testing.T) {
	at := time.Date(2026, 1, 2, 15, 4, 5, 678000, time.UTC)
	for _, tc := range []struct {
		level   slog.Level
		message string
		attrs   []any
		want    string
	}{
		{slog.LevelInfo, "TCP: listening on 127.0.0.1:4150", nil, "INFO: TCP: listening on 127.0.0.1:4150"},
		{slog.LevelWarn, "slow", []any{"topic", "t", "msg", 2}, "WARNING: slow topic=t msg=2"},
		{loglevel.Fatal, "a\nFATAL: b\x1b[0m\u2028é\n", nil, `FATAL: a\nFATAL: b\x1b[0m\u2028é`},
		{slog.LevelError, "bad", []any{"agent", "x\r\ny z"}, `ERROR: bad agent="x\r\ny z"`},
	} {
		var out strings.Builder
		r := slog.NewRecord(at, tc.level, tc.message, 0)
		r.Add(tc.attrs...)
		if err := Text(&out, "[nsqd] ", nil).Handler().Handle(t.Context(), r); err != nil {
			t.Fatal(err)
		}
		if want := "[nsqd] 2026/01/02 15:04:05.000678 " + tc.want + "\n"; out.String() != want {
			t.Errorf("got %q, want %q", &out, want)
		}
	}
}

func TestTextFollowsLevelAndGroups(t *testing.T) {
	var out strings.Builder
	level := new(slog.LevelVar)
	logger := Text(&out, "", level).With("a", 1).WithGroup("g")
	logger.Debug("hidden")
	level.Set(slog.LevelDebug)
	logger.Debug("shown", "b", 2)
	if got := out.String(); strings.Contains(got, "hidden") || !strings.HasSuffix(got, " DEBUG: shown a=1 g.b=2\n") {
		t.Errorf("got %q", got)
	}
}

func TestJSON(t *testing.T) {
	var out strings.Builder
	JSON(&out, "nsqd", nil).Log(t.Context(), loglevel.Fatal, "a\nb", "topic", "t")
	var got struct{ Level, Msg, Program, Topic string }
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || strings.Count(out.String(), "\n") != 1 {
		t.Fatalf("%q: %v", &out, err)
	}
	if got.Level != "FATAL" || got.Msg != "a\nb" || got.Program != "nsqd" || got.Topic != "t" {
		t.Errorf("got %+v", got)
	}
}
