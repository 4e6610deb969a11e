// Package loglevel maps NSQ's five log levels onto those of log/slog. It is
// not a public API.
package loglevel

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// Fatal is the level of the line that a program writes as it gives up.
const Fatal = slog.LevelError + step

// step is the distance between slog's named levels.
const step = 4

var names = []string{"debug", "info", "warn", "error", "fatal"}

// Parse returns the level with the given name, in any letter case.
func Parse(name string) (slog.Level, error) {
	i := slices.Index(names, strings.ToLower(name))
	if i < 0 {
		return 0, fmt.Errorf("want one of %s", strings.Join(names, ", "))
	}
	return slog.LevelDebug + slog.Level(i*step), nil
}

// Name returns the name that [Parse] takes for l.
func Name(l slog.Level) string { return names[Number(l)-1] }

// Number returns NSQ's number for l, from 1 (debug) to 5 (fatal).
func Number(l slog.Level) int {
	return int(min(max(l, slog.LevelDebug), Fatal)-slog.LevelDebug)/step + 1
}
