package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

// String defines a setting that holds text.
func (s *Set) String(p *string, name, usage string) *Setting {
	parse := func(text string) (string, error) { return text, nil }
	return s.Var(&scalar[string]{p, "string", parse, plain[string]}, name, usage)
}

// Choice defines a setting that holds one of the given words.
func (s *Set) Choice(p *string, name, usage string, words ...string) *Setting {
	parse := func(text string) (string, error) {
		if !slices.Contains(words, text) {
			return "", fmt.Errorf("want one of %s", strings.Join(words, ", "))
		}
		return text, nil
	}
	return s.Var(&scalar[string]{p, strings.Join(words, "|"), parse, plain[string]}, name, usage)
}

// Bool defines a setting that is true or false.
func (s *Set) Bool(p *bool, name, usage string) *Setting {
	return s.Var(&optional[bool]{scalar[bool]{p, "", parseBool, strconv.FormatBool}}, name, usage)
}

// Int defines a setting that holds a whole number.
func (s *Set) Int(p *int, name, usage string) *Setting {
	return s.Var(&scalar[int]{p, "int", parseInt, strconv.Itoa}, name, usage)
}

// Size defines a setting that holds a number of bytes, which may have a unit.
func (s *Set) Size(p *int64, name, usage string) *Setting {
	return s.Var(&scalar[int64]{p, "size", parseSize, plain[int64]}, name, usage)
}

// Duration defines a setting that holds a duration. In the file, a number
// without a unit is milliseconds.
func (s *Set) Duration(p *time.Duration, name, usage string) *Setting {
	return s.Var(&duration{scalar[time.Duration]{p, "duration", policy.ParseDuration, time.Duration.String}}, name, usage)
}

// Strings defines a repeatable flag. In the file it is an array, or one string
// with commas.
func (s *Set) Strings(p *[]string, name, usage string) *Setting {
	parse := func(text string) ([]string, error) { return []string{text}, nil }
	return s.Var(&list[string]{p: p, parse: parse}, name, usage+" (repeatable)")
}

// Floats defines a repeatable flag whose values may also be joined by commas.
// Those from the command line are sorted, largest first.
func (s *Set) Floats(p *[]float64, name, usage string) *Setting {
	return s.Var(&floats{list[float64]{p: p, parse: parseFloats}}, name, usage+" (repeatable, or separated by commas)")
}

// Func defines a setting of any type from its parser, whose error should say
// what it accepts, and its formatter.
func Func[T any](s *Set, p *T, name, usage string, parse func(string) (T, error), format func(T) string) *Setting {
	return s.Var(&scalar[T]{p, "value", parse, format}, name, usage)
}

// BoolFunc is [Func] for a flag that may stand alone, to mean "true".
func BoolFunc[T any](s *Set, p *T, name, usage string, parse func(string) (T, error), format func(T) string) *Setting {
	return s.Var(&optional[T]{scalar[T]{p, "", parse, format}}, name, usage)
}

func plain[T any](v T) string { return fmt.Sprint(v) }

type scalar[T any] struct {
	p           *T
	placeholder string
	parse       func(string) (T, error)
	format      func(T) string
}

func (v *scalar[T]) kind() string   { return v.placeholder }
func (v *scalar[T]) String() string { return v.format(*v.p) }

func (v *scalar[T]) Set(text string) error {
	parsed, err := v.parse(text)
	if err == nil {
		*v.p = parsed
	}
	return err
}

// An optional is a flag whose value may be left out.
type optional[T any] struct{ scalar[T] }

func (*optional[T]) IsBoolFlag() bool { return true }

// A fileValue reads the file differently from the command line.
type fileValue interface {
	setFromFile(text string) error
}

type duration struct{ scalar[time.Duration] }

func (v *duration) setFromFile(text string) error {
	if _, err := strconv.ParseInt(text, 10, 64); err == nil {
		text += "ms"
	}
	if v.Set(text) != nil {
		return errors.New(`want a duration such as "250ms" or "1m30s", or a whole number of milliseconds`)
	}
	return nil
}

// A listValue takes an array in the file.
type listValue interface {
	setItems(items []string) error
}

type list[T any] struct {
	p     *[]T
	parse func(string) ([]T, error)
	begun bool // the default has been replaced
}

func (*list[T]) kind() string { return "string" }

func (v *list[T]) String() string {
	items := make([]string, len(*v.p))
	for i, item := range *v.p {
		items[i] = plain(item)
	}
	return strings.Join(items, ",")
}

func (v *list[T]) Set(text string) error {
	items, err := v.parse(text)
	if err != nil {
		return err
	}
	if !v.begun {
		*v.p, v.begun = nil, true
	}
	*v.p = append(*v.p, items...)
	return nil
}

func (v *list[T]) setItems(items []string) error {
	*v.p = nil
	for _, item := range items {
		if err := v.Set(item); err != nil {
			return err
		}
	}
	return nil
}

func (v *list[T]) setFromFile(text string) error { return v.setItems(splitCommas(text)) }

type floats struct{ list[float64] }

func (v *floats) Set(text string) error {
	err := v.list.Set(text)
	slices.Sort(*v.p)
	slices.Reverse(*v.p)
	return err
}

func splitCommas(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func parseBool(text string) (bool, error) {
	b, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("want true or false")
	}
	return b, nil
}

// parseInt also takes Go's prefixes and underscores, as the flag package does,
// but a leading zero does not mean octal.
func parseInt(text string) (int, error) {
	for _, base := range []int{10, 0} {
		if n, err := strconv.ParseInt(text, base, strconv.IntSize); err == nil {
			return int(n), nil
		}
	}
	return 0, errors.New("want a whole number")
}

func parseSize(text string) (int64, error) {
	if n, err := parseInt(text); err == nil {
		return int64(n), nil
	}
	return policy.ParseSize(text)
}

func parseFloats(text string) ([]float64, error) {
	var numbers []float64
	for _, item := range splitCommas(text) {
		f, err := strconv.ParseFloat(item, 64)
		if err != nil {
			return nil, errors.New("want numbers such as 0.99")
		}
		numbers = append(numbers, f)
	}
	return numbers, nil
}
