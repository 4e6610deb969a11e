package main

import (
	"net/http"
	"reflect"
	"strings"
	"testing"
)

func TestHeadersOverrideAndRepeat(t *testing.T) {
	got, err := parseHeaders(http.Header{"User-Agent": {"x"}, "Content-Type": {"y"}}, []string{"user-agent: me:1 ", "A:1", "A: 2"})
	if want := (http.Header{"User-Agent": {"me:1"}, "Content-Type": {"y"}, "A": {"1", "2"}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestLogsHoldNoSecret(t *testing.T) {
	e, err := newEndpoint(http.MethodGet, "https://me:secret@example.net/in?key=secret&m=%s", nil)
	if err != nil || e.name != "https://example.net/in" {
		t.Errorf("got %q, %v", e.name, err)
	}
}

func FuzzHeaderIsOneLine(f *testing.F) {
	for _, seed := range []string{"A: b", "A: b\r\nC: d", "A: b\n", "A:", ": b", "A B: c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		header, _ := parseHeaders(http.Header{}, []string{line})
		for name, values := range header {
			if name == "" || values[0] == "" || strings.ContainsAny(name, " :") || strings.ContainsAny(name+values[0], "\r\n\x00") {
				t.Errorf("%q became %q", line, header)
			}
		}
	})
}
