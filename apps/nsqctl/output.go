package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// printable escapes whatever a terminal might act on, or show as something
// else: controls, line breaks, direction marks, and bytes that are not UTF-8.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; strconv.IsPrint(r) && utf8.ValidString(char) {
			out.WriteString(char)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// writeJSON writes a value, with \u escapes for all that is not printable.
func writeJSON[T any](w io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var out []byte
	for _, r := range string(text) {
		if r == '\n' || strconv.IsPrint(r) { // within strings, line breaks are already escaped
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(out, '\n'))
	return err
}

// A page is output for people. All that is put on it is made printable.
type page struct {
	w       *tabwriter.Writer
	started bool
}

func newPage(w io.Writer) *page { return &page{w: tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// show prints a result: as JSON, or as draw lays it out.
func show[T any](s *session, result T, draw func(*page)) error {
	if s.json {
		return writeJSON(s.out, result)
	}
	p := newPage(s.out)
	draw(p)
	return p.w.Flush()
}

// table starts a table, apart from whatever came before.
func (p *page) table(headings ...string) {
	p.gap()
	p.row(headings...)
}

// row adds a row to the table. An empty cell shows as a dash.
func (p *page) row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		if shown[i] = printable(cell); cell == "" {
			shown[i] = "-"
		}
	}
	fmt.Fprintln(p.w, strings.Join(shown, "\t"))
}

// sayf adds a line of prose.
func (p *page) sayf(format string, args ...any) {
	p.started = true
	fmt.Fprintln(p.w, printable(fmt.Sprintf(format, args...)))
}

func (p *page) gap() {
	if p.started {
		fmt.Fprintln(p.w)
	}
	p.started = true
}

type integer interface{ ~int | ~int64 | ~uint64 }

func number[N integer](n N) string { return fmt.Sprint(n) }

// count returns n and a noun that agrees with it.
func count[N integer](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// size returns a number of bytes with a unit, or "" for an unknown one.
func size(n int64) string {
	switch {
	case n < 0:
		return ""
	case n < 1024:
		return number(n) + "B"
	}
	const units = "KMGTPE"
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f%ciB", value, units[unit])
}

// span returns a duration in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d >= day:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return d.Truncate(time.Second).String()
}

// when returns text if a condition holds, and else "".
func when(holds bool, text string) string {
	if holds {
		return text
	}
	return ""
}

// list returns its argument, or for nil an empty list, which JSON shows as [].
func list[T any](items []T) []T { return append([]T{}, items...) }
