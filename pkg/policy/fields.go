package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxDuration keeps now plus or minus any setting within Unix nanoseconds.
	maxDuration = 100 * 365 * 24 * time.Hour
	// maxBindings and maxBindingLength bound the work of routing one message.
	maxBindings      = 256
	maxBindingLength = 255
)

// A field is one setting of T, which is Topic or Channel.
type field[T any] struct {
	name     string
	fallback string // the default, as JSON
	lossy    bool   // it can take messages away, so no glob sets it on a dead topic
	timed    bool   // its value may hold a duration
	parse    func(json.RawMessage) (assign func(*T), err error)
}

func define[T, V any](name, fallback string, parse func(json.RawMessage) (V, error), set func(*T, V)) field[T] {
	return field[T]{name: name, fallback: fallback, parse: func(raw json.RawMessage) (func(*T), error) {
		v, err := parse(raw)
		return func(t *T) { set(t, v) }, err
	}}
}

func lossy[T any](f field[T]) field[T] {
	f.lossy = true
	return f
}

func timed[T any](f field[T]) field[T] {
	f.timed = true
	return f
}

const none = `"none"`

var topicFields = []field[Topic]{
	define("sync", none, oneOf[Sync]("fsync", "write", "none"), func(t *Topic, v Sync) { t.Sync = v }),
	timed(define("retention", `"0s"`, optionalDuration, func(t *Topic, v time.Duration) { t.Retention = v })),
	timed(define("segment_age", `"2h"`, positiveDuration, func(t *Topic, v time.Duration) { t.SegmentAge = v })),
	lossy(timed(define("max_age", none, optionalDuration, func(t *Topic, v time.Duration) { t.MaxAge = v }))),
	define("max_bytes", none, size, func(t *Topic, v int64) { t.MaxBytes = v }),
	lossy(define("on_full", `"reject"`, oneOf[OnFull]("reject", "drop_oldest"), func(t *Topic, v OnFull) { t.OnFull = v })),
	timed(define("dedup_window", `"2m"`, positiveDuration, func(t *Topic, v time.Duration) { t.DedupWindow = v })),
	timed(define("prepare_ttl", `"168h"`, positiveDuration, func(t *Topic, v time.Duration) { t.PrepareTTL = v })),
	define("paused", `false`, boolean, func(t *Topic, v bool) { t.Paused = v }),
	define("replicas", `1`, replicas, func(t *Topic, v int) { t.Replicas = v }),
	define("scope", `"node"`, oneOf[Scope]("node", "cluster"), func(t *Topic, v Scope) { t.Scope = v }),
}

var (
	replicasField = slices.Index(namesOf(topicFields), "replicas")
	scopeField    = slices.Index(namesOf(topicFields), "scope")
)

var channelFields = []field[Channel]{
	lossy(timed(define("start", none, position, func(c *Channel, v Position) { c.Start = v }))),
	lossy(define("delivery", `"at_least_once"`, oneOf[Delivery]("at_least_once", "at_most_once"), func(c *Channel, v Delivery) { c.Delivery = v })),
	timed(define("msg_timeout", none, optionalDuration, func(c *Channel, v time.Duration) { c.MsgTimeout = v })),
	lossy(define("max_attempts", none, count(math.MaxInt16), func(c *Channel, v int64) { c.MaxAttempts = int(v) })),
	define("dead_topic", `""`, topicName, func(c *Channel, v string) { c.DeadTopic = v }),
	timed(define("retry_backoff", none, optionalDuration, func(c *Channel, v time.Duration) { c.RetryBackoff = v })),
	lossy(define("max_depth", none, count(math.MaxInt64), func(c *Channel, v int64) { c.MaxDepth = v })),
	define("rate", none, rate, func(c *Channel, v float64) { c.Rate = v }),
	define("requeue_on_disconnect", `false`, boolean, func(c *Channel, v bool) { c.RequeueOnDisconnect = v }),
	define("paused", `false`, boolean, func(c *Channel, v bool) { c.Paused = v }),
	lossy(define("bind", `[]`, bindings, func(c *Channel, v []string) { c.Bind = v })),
	define("order", none, oneOf[Order]("none", "strict", "key"), func(c *Channel, v Order) { c.Order = v }),
	define("fair", `false`, boolean, func(c *Channel, v bool) { c.Fair = v }),
	lossy(define("forward_to", `""`, topicName, func(c *Channel, v string) { c.ForwardTo = v })),
}

// scalar returns a JSON string's contents, and any other value as written, so
// that 5 and "5" mean the same.
func scalar(raw json.RawMessage) string {
	s := string(raw)
	if json.Unmarshal(raw, &s) != nil {
		return string(raw)
	}
	return s
}

// limit is scalar for a field where "none" means zero.
func limit(raw json.RawMessage) string {
	if s := scalar(raw); s != "none" {
		return s
	}
	return "0"
}

// oneOf parses an enumeration whose values count up from zero.
func oneOf[E ~uint8](names ...string) func(json.RawMessage) (E, error) {
	return func(raw json.RawMessage) (E, error) {
		i := slices.Index(names, scalar(raw))
		if i < 0 {
			return 0, fmt.Errorf("want one of %s", strings.Join(names, ", "))
		}
		return E(i), nil
	}
}

func boolean(raw json.RawMessage) (bool, error) {
	s := scalar(raw)
	if s != "true" && s != "false" {
		return false, errors.New("want true or false")
	}
	return s == "true", nil
}

func replicas(raw json.RawMessage) (int, error) {
	switch scalar(raw) {
	case "1":
		return 1, nil
	case "3":
		return 3, nil
	}
	return 0, errors.New("want 1 or 3")
}

func optionalDuration(raw json.RawMessage) (time.Duration, error) {
	d, err := ParseDuration(limit(raw))
	if err != nil || d < 0 || d > maxDuration {
		return 0, errors.New(`want a duration such as "90s" or "7d", up to 100 years, or "none"`)
	}
	return d, nil
}

func positiveDuration(raw json.RawMessage) (time.Duration, error) {
	d, err := optionalDuration(raw)
	if err != nil || d < time.Millisecond {
		return 0, errors.New(`want a duration such as "90s" or "7d", from 1ms to 100 years`)
	}
	return d, nil
}

func size(raw json.RawMessage) (int64, error) { return ParseSize(limit(raw)) }

func count(most int64) func(json.RawMessage) (int64, error) {
	return func(raw json.RawMessage) (int64, error) {
		n, err := strconv.ParseInt(limit(raw), 10, 64)
		if err != nil || n < 0 || n > most {
			return 0, fmt.Errorf(`want a whole number from 1 to %d, or "none"`, most)
		}
		return n, nil
	}
}

func rate(raw json.RawMessage) (float64, error) {
	r, err := strconv.ParseFloat(limit(raw), 64)
	if inRange := r == 0 || 1e-6 <= r && r <= 1e9; err != nil || !inRange {
		return 0, errors.New(`want messages per second, from 0.000001 to 1000000000, or "none"`)
	}
	return r, nil
}

func position(raw json.RawMessage) (Position, error) {
	s := scalar(raw)
	if s == "none" {
		return Position{}, nil
	}
	p, err := ParsePosition(s)
	if p.Part != "" {
		return Position{}, errors.New("a policy holds in every part of a topic: want a position that names none")
	}
	return p, err
}

// topicName also takes "", with which one rule undoes a broader one.
func topicName(raw json.RawMessage) (string, error) {
	var name string
	if json.Unmarshal(raw, &name) != nil || name != "" && !protocol.ValidName(name) {
		return "", errors.New("want a topic name: " + protocol.NameRule)
	}
	return name, nil
}

// bindings takes a list of globs, or one alone.
func bindings(raw json.RawMessage) ([]string, error) {
	var globs []string
	err := json.Unmarshal(raw, &globs)
	if err != nil {
		globs = []string{""}
		err = json.Unmarshal(raw, &globs[0])
	}
	bad := func(glob string) bool { return glob == "" || len(glob) > maxBindingLength }
	if err != nil || len(globs) > maxBindings || slices.ContainsFunc(globs, bad) {
		return nil, fmt.Errorf(`want a list of up to %d globs of 1 to %d bytes, such as ["eu.*"]`, maxBindings, maxBindingLength)
	}
	if len(globs) == 0 {
		return nil, nil
	}
	return globs, nil
}
