package policy

import (
	"encoding/json"
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	daysSyntax  = regexp.MustCompile(`^([-+]?)([\d.]+)d([\d.].*)?$`)
	errDuration = errors.New("want a duration with a unit, such as 250ms, 1m30s or 7d")
	errTime     = errors.New("want an RFC 3339 time, such as 2026-01-02T15:04:05Z")
	errYear     = errors.New("want a time between the years 1678 and 2262")
)

// ParseDuration is [time.ParseDuration] with days of 24 hours, which come
// first: 7d, 1.5d or 1d12h. Every duration that a user gives is read by it.
func ParseDuration(s string) (time.Duration, error) {
	m := daysSyntax.FindStringSubmatch(s)
	if m == nil {
		d, err := time.ParseDuration(s)
		if err != nil {
			return 0, errDuration
		}
		return d, nil
	}
	days, daysErr := time.ParseDuration(m[2] + "h")
	rest, restErr := time.ParseDuration("0s" + m[3])
	if daysErr != nil || restErr != nil || days > (math.MaxInt64-rest)/24 {
		return 0, errDuration
	}
	if m[1] == "-" {
		return -(days*24 + rest), nil
	}
	return days*24 + rest, nil
}

// withoutDays returns a field's value with any days written as hours. A member
// ignores a value that it can't read, and one that did not know days would then
// free what a retention keeps, or apply a broader policy's max_age.
func withoutDays(name string, raw json.RawMessage) json.RawMessage {
	text := scalar(raw)
	span := strings.TrimPrefix(text, "time:-")
	d, err := ParseDuration(span)
	if err != nil || !daysSyntax.MatchString(span) || !isTimed(topicFields, name) && !isTimed(channelFields, name) {
		return raw
	}
	hours := d.String()
	if whole, ok := strings.CutSuffix(hours, "h0m0s"); ok {
		hours = whole + "h"
	}
	return json.RawMessage(strconv.Quote(strings.TrimSuffix(text, span) + hours))
}

func isTimed[T any](fields []field[T], name string) bool {
	return slices.ContainsFunc(fields, func(f field[T]) bool { return f.name == name && f.timed })
}

// ParseTime reads an RFC 3339 time that Unix nanoseconds can hold.
func ParseTime(s string) (time.Time, error) {
	// The + of a zone offset arrives as a space from an unescaped URL query.
	t, err := time.Parse(time.RFC3339Nano, strings.Replace(s, " ", "+", 1))
	if err != nil {
		return time.Time{}, errTime
	}
	if !time.Unix(0, t.UnixNano()).Equal(t) {
		return time.Time{}, errYear
	}
	return t.UTC(), nil
}
