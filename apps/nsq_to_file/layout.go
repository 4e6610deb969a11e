package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A layout says where files go, what they are called and when they end.
type layout struct {
	outputDir, workDir string
	format             string
	datetime           string
	host               string
	gzip               bool
	gzipLevel          int
	rotateSize         int64
	rotateInterval     time.Duration
}

// staged reports whether files move when they are closed.
func (l *layout) staged() bool { return l.workDir != l.outputDir }

// resolve checks the format, and fills in the parts that are the same for all files.
func (l *layout) resolve(hostname string, pid int) error {
	revision := ""
	if l.gzip || l.rotateSize > 0 || l.rotateInterval > 0 || l.staged() {
		if revision = "<REV>"; !strings.Contains(l.format, revision) {
			return errors.New("--filename-format needs <REV> with --gzip, --rotate-size, --rotate-interval or --work-dir")
		}
	}
	short, _, _ := strings.Cut(hostname, ".")
	host := strings.NewReplacer("<SHORT_HOST>", short, "<HOSTNAME>", hostname).Replace(cmp.Or(l.host, short))
	l.format = strings.NewReplacer("<HOST>", host, "<PID>", strconv.Itoa(pid), "<REV>", revision).Replace(l.format)
	if l.format == "" {
		return errors.New("--filename-format must not be empty")
	}
	if l.gzip && !strings.HasSuffix(l.format, ".gz") {
		l.format += ".gz"
	}
	return nil
}

// A series is the name of a topic's files at some time, with <REV> left open.
type series string

func (l *layout) series(topic string, now time.Time) series {
	if topic == "." || topic == ".." { // legal names, which must not lead out of the directory
		topic = strings.ReplaceAll(topic, ".", "%2E")
	}
	name := strings.ReplaceAll(l.format, "<TOPIC>", topic)
	return series(strings.ReplaceAll(name, "<DATETIME>", strftime(l.datetime, now)))
}

func (s series) name(revision int) string {
	return strings.ReplaceAll(string(s), "<REV>", fmt.Sprintf("-%06d", revision))
}

// directives maps strftime's letters to Go's layouts.
var directives = map[byte]string{
	'Y': "2006", 'y': "06", 'm': "01", 'd': "02", 'H': "15", 'I': "03", 'M': "04", 'S': "05", 'p': "PM",
	'a': "Mon", 'A': "Monday", 'b': "Jan", 'B': "January", 'Z': "MST", 'z': "-0700", '%': "%",
}

// strftime formats t. All but the known directives is copied as it is.
func strftime(format string, t time.Time) string {
	var out []byte
	for i := 0; i < len(format); i++ {
		if format[i] == '%' && i+1 < len(format) && directives[format[i+1]] != "" {
			i++
			out = t.AppendFormat(out, directives[format[i]])
		} else {
			out = append(out, format[i])
		}
	}
	return string(out)
}
