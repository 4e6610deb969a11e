package main

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"
)

var noon = time.Date(2026, 1, 2, 12, 4, 5, 0, time.UTC)

// tally counts the messages that are finished.
type tally struct {
	nsq.MessageDelegate
	finished int
}

func (t *tally) OnFinish(*nsq.Message) { t.finished++ }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFiles(t *testing.T) {
	type files = map[string]string
	for _, tc := range []struct {
		name         string
		layout       layout
		staged       bool
		before, want files // after a, b and c, a minute apart
	}{
		{"the name changes", layout{format: "<DATETIME><REV>", datetime: "%M"}, false,
			files{"05": "old\n"}, files{"04": "a\n", "05": "old\nb\n", "06": "c\n"}},
		{"by size, past a full file", layout{format: "f<REV>", rotateSize: 3}, false,
			files{"f-000000": "full\n"}, files{"f-000000": "full\n", "f-000001": "a\nb\n", "f-000002": "c\n"}},
		{"by age, past any file", layout{format: "f<REV>", rotateInterval: 90 * time.Second}, false,
			files{"f-000001": ""}, files{"f-000000": "a\nb\n", "f-000001": "", "f-000002": "c\n"}},
		{"a new name resets the revision", layout{format: "<DATETIME><REV>", datetime: "%M", rotateSize: 1}, false,
			nil, files{"04-000000": "a\n", "05-000000": "b\n", "06-000000": "c\n"}},
		{"a move replaces nothing", layout{format: "<HOST>.<PID><REV>"}, true,
			files{"box.7-000000": "old\n"}, files{"box.7-000000": "old\n", "box.7-000001": "a\nb\nc\n"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			l := tc.layout
			l.outputDir = t.TempDir()
			if l.workDir = l.outputDir; tc.staged {
				l.workDir = filepath.Join(t.TempDir(), "new", "dir")
			}
			must(t, l.resolve("box.example.net", 7))
			for name, text := range tc.before {
				must(t, os.WriteFile(filepath.Join(l.outputDir, name), []byte(text), 0o600))
			}

			w, answers := &writer{layout: &l, topic: "t", log: slog.New(slog.DiscardHandler)}, new(tally)
			for i, body := range []string{"a", "b", "c"} {
				must(t, w.write(&nsq.Message{Body: []byte(body), Delegate: answers}, noon.Add(time.Duration(i)*time.Minute)))
			}
			if answers.finished == 3 {
				t.Error("the last message was finished before a sync")
			}
			must(t, w.close())

			got := files{}
			entries, err := os.ReadDir(l.outputDir)
			must(t, err)
			for _, entry := range entries {
				text, err := os.ReadFile(filepath.Join(l.outputDir, entry.Name()))
				must(t, err)
				got[entry.Name()] = string(text)
			}
			if !maps.Equal(got, tc.want) || answers.finished != 3 {
				t.Errorf("got %q with %d finished, want %q", got, answers.finished, tc.want)
			}
		})
	}
}

func TestDottedTopicsStayInside(t *testing.T) {
	l := layout{format: "<TOPIC>/log"}
	if got := l.series("..", noon).name(0); got != "%2E%2E/log" {
		t.Errorf("got %q", got)
	}
}

func TestStrftime(t *testing.T) {
	got := strftime("%Y %y %m %d %H %I %M %S %p %a %A %b %B %Z %z %%d %q Jan 1%", noon)
	if want := "2026 26 01 02 12 12 04 05 PM Fri Friday Jan January UTC +0000 %d %q Jan 1%"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzStrftimeKeepsEscapedText(f *testing.F) {
	f.Add("Monday 2006 %Y%")
	f.Fuzz(func(t *testing.T, text string) {
		if got := strftime(strings.ReplaceAll(text, "%", "%%"), noon); got != text {
			t.Errorf("%q became %q", text, got)
		}
	})
}
