package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// An Object is a JSON object: one that a daemon sent, or a pattern for one.
// Tests use no structs for these, since a struct hides missing and misspelt keys.
// Its getters return a zero value for a key that is absent or of another type.
type Object map[string]any

// A Wildcard stands for a kind of value in a pattern.
type Wildcard string

// The wildcards.
const (
	AnyNumber Wildcard = "any number"
	AnyString Wildcard = "any string"
	Absent    Wildcard = "no such key"
)

// Set, in a pattern, matches a list of exactly these strings in any order.
type Set []string

// ParseObject decodes JSON, keeping numbers exact.
func ParseObject(t testing.TB, text string) Object {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var o Object
	if err := decoder.Decode(&o); err != nil {
		t.Fatalf("%v in %.2000q", err, text)
	}
	return o
}

// String returns o as JSON.
func (o Object) String() string { return encode(o) }

// Text returns the string at key.
func (o Object) Text(key string) string {
	s, _ := o[key].(string)
	return s
}

// Int returns the integer at key.
func (o Object) Int(key string) int64 {
	number, _ := o[key].(json.Number)
	n, _ := number.Int64()
	return n
}

// Object returns the object at key.
func (o Object) Object(key string) Object {
	m, _ := o[key].(map[string]any)
	return m
}

// List returns the objects in the list at key.
func (o Object) List(key string) []Object {
	var objects []Object
	for _, m := range elements[map[string]any](o[key]) {
		objects = append(objects, m)
	}
	return objects
}

// Strings returns the strings in the list at key.
func (o Object) Strings(key string) []string { return elements[string](o[key]) }

// Find returns the first object in the list at key whose field is value, or nil.
func (o Object) Find(key, field, value string) Object {
	for _, item := range o.List(key) {
		if item[field] == value {
			return item
		}
	}
	return nil
}

func elements[T any](value any) []T {
	list, _ := value.([]any)
	var typed []T
	for _, item := range list {
		if v, ok := item.(T); ok {
			typed = append(typed, v)
		}
	}
	return typed
}

// Expect fails the test unless o matches want.
func (o Object) Expect(t testing.TB, want Object) {
	t.Helper()
	Must(t, o.Match(want))
}

// Match reports how o departs from a pattern. Keys that want lacks are ignored,
// also in a nested Object or []Object; other values must be equal as JSON, or
// fit a [Wildcard] or [Set]. A nil pattern matches only a nil Object.
func (o Object) Match(want Object) error {
	if (o == nil) != (want == nil) {
		return fmt.Errorf("got %v, want %v", o, want)
	}
	if err := matchFields("", o, want); err != nil {
		return fmt.Errorf("%w\nin %.4000s", err, o.String())
	}
	return nil
}

func matchFields(path string, got, want Object) error {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, ok := got[key]; ok {
			errs = append(errs, matchValue(path+"."+key, value, want[key]))
		} else if want[key] != Absent {
			errs = append(errs, fmt.Errorf("%s.%s is missing, want %s", path, key, encode(want[key])))
		}
	}
	return errors.Join(errs...)
}

func matchValue(path string, got, want any) error {
	list, isList := got.([]any)
	matches := false
	switch want := want.(type) {
	case Object:
		if fields, ok := got.(map[string]any); ok {
			return matchFields(path, fields, want)
		}
	case []Object:
		if isList && len(list) == len(want) {
			var errs []error
			for i := range want {
				errs = append(errs, matchValue(fmt.Sprintf("%s[%d]", path, i), list[i], want[i]))
			}
			return errors.Join(errs...)
		}
	case Set:
		matches = isList && len(list) == len(want) && sameStrings(elements[string](got), want)
	case Wildcard:
		_, isNumber := got.(json.Number)
		_, isString := got.(string)
		matches = want == AnyNumber && isNumber || want == AnyString && isString
	default:
		matches = encode(got) == encode(want)
	}
	if !matches {
		return fmt.Errorf("%s is %s, want %s", path, encode(got), encode(want))
	}
	return nil
}

func sameStrings(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// ExpectSame fails the test unless got and want hold the same strings, in any order.
func ExpectSame(t testing.TB, got, want []string) {
	t.Helper()
	if !sameStrings(got, want) {
		t.Fatalf("got %d: %.2000s\nwant %d, in any order: %.2000s", len(got), encode(got), len(want), encode(want))
	}
}

func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // the test wrote a pattern that is not JSON
	}
	return string(text)
}
