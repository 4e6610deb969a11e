// Package logging writes log/slog records as NSQ's log lines, or as JSON.
//
// Invariant: a record is exactly one line, whatever text users put in it.
package logging

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/millrace/millrace/pkg/loglevel"
)

// Text returns a logger whose lines have NSQ's form, with any attributes after
// the message as key=value:
//
//	[nsqd] 2026/01/02 15:04:05.000000 INFO: TCP: listening on 127.0.0.1:4150
func Text(w io.Writer, prefix string, level slog.Leveler) *slog.Logger {
	out := &output{w: w, prefix: prefix}
	attrs := slog.NewTextHandler(&out.attrs, &slog.HandlerOptions{Level: level})
	return slog.New(&lineHandler{out: out, attrs: attrs})
}

// JSON returns a logger that writes one object a line, with the keys time,
// level, msg and program, and then any attributes.
func JSON(w io.Writer, program string, level slog.Leveler) *slog.Logger {
	nameLevel := func(groups []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey && len(groups) == 0 {
			if l, ok := a.Value.Any().(slog.Level); ok {
				a.Value = slog.StringValue(levelName(l))
			}
		}
		return a
	}
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: nameLevel})).With("program", program)
}

func levelName(l slog.Level) string {
	if name := loglevel.Name(l); name != "warn" {
		return strings.ToUpper(name)
	}
	return "WARNING"
}

// output is what a logger shares with those derived from it.
type output struct {
	w      io.Writer
	prefix string

	mu    sync.Mutex
	attrs bytes.Buffer // where slog's own handler writes the current record
	line  []byte
}

// A lineHandler leaves attributes, with their groups and quoting, to slog's
// text handler, and puts NSQ's heading in front of them.
type lineHandler struct {
	out   *output
	attrs slog.Handler
}

// blankHeading is what the text handler writes ahead of the attributes of a
// record that has no time or message and the zero level.
const blankHeading = `level=INFO msg=""`

func (h *lineHandler) Handle(ctx context.Context, r slog.Record) error {
	var blank slog.Record
	r.Attrs(func(a slog.Attr) bool {
		blank.AddAttrs(a)
		return true
	})

	o := h.out
	o.mu.Lock()
	defer o.mu.Unlock()
	o.attrs.Reset()
	if err := h.attrs.Handle(ctx, blank); err != nil {
		return err
	}
	line := append(o.line[:0], o.prefix...)
	line = r.Time.AppendFormat(line, "2006/01/02 15:04:05.000000 ")
	line = append(append(line, levelName(r.Level)...), ": "...)
	line = appendPrintable(line, strings.TrimSuffix(r.Message, "\n"))
	o.line = append(line, bytes.TrimPrefix(o.attrs.Bytes(), []byte(blankHeading))...)
	_, err := o.w.Write(o.line)
	return err
}

// appendPrintable escapes line breaks, terminal controls and the like.
func appendPrintable(dst []byte, text string) []byte {
	for _, r := range text {
		if unicode.IsPrint(r) {
			dst = append(dst, string(r)...)
		} else {
			dst = append(dst, strings.Trim(strconv.QuoteRune(r), "'")...)
		}
	}
	return dst
}

func (h *lineHandler) Enabled(ctx context.Context, l slog.Level) bool { return h.attrs.Enabled(ctx, l) }

func (h *lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &lineHandler{out: h.out, attrs: h.attrs.WithAttrs(attrs)}
}

func (h *lineHandler) WithGroup(name string) slog.Handler {
	return &lineHandler{out: h.out, attrs: h.attrs.WithGroup(name)}
}
