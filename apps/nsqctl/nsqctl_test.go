package main

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/apps/internal/tool"
)

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{"plain é \"quoted\"", "\x1b]0;title\a", "a\tb\r\n", "\u202e\u009b\x7f\U000e0041", "\xff\ufffd", "max_age=1h", "bind=[", "a/b"} {
		f.Add(seed)
	}
	acts := func(r rune) bool { return !strconv.IsPrint(r) }
	f.Fuzz(func(t *testing.T, text string) {
		if got := printable(text); !utf8.ValidString(got) || strings.ContainsFunc(got, acts) {
			t.Errorf("%q is shown as %q", text, got)
		}
		var out strings.Builder
		var back string
		if err := writeJSON(&out, text); err != nil || json.Unmarshal([]byte(out.String()), &back) != nil ||
			strings.ContainsFunc(strings.TrimSpace(out.String()), acts) || utf8.ValidString(text) && back != text {
			t.Errorf("%q is written as %q, %v", text, &out, err)
		}
		if change, err := parseChange([]string{text}, false); err == nil {
			if _, err := json.Marshal(change); err != nil {
				t.Errorf("the change %q is not JSON: %v", text, err)
			}
		}
		if target, err := parseTarget(text); err == nil && target.String() != text {
			t.Errorf("%q was read as %v", text, target)
		}
	})
}

func TestFlagsStandAnywhere(t *testing.T) {
	flags := tool.NewFlags("test")
	yes := flags.Bool("yes", false, "")
	words, err := parseMixed(flags, []string{"a", "--yes", "b", "--", "-c", "--yes=false"})
	if err != nil || !*yes || !slices.Equal(words, []string{"a", "b", "-c", "--yes=false"}) {
		t.Errorf("got %q, %v, %v", words, *yes, err)
	}
}

func TestOnlyLongWorkShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		s := &session{diag: &log}
		for _, work := range []time.Duration{time.Second, 5 * time.Second} {
			stop := s.progress(context.Background(), saying("busy"))
			time.Sleep(work)
			stop()
		}
		if want := "busy (2s)\nbusy (4s)\n"; log.String() != want {
			t.Errorf("got %q, want %q", &log, want)
		}
	})
}
