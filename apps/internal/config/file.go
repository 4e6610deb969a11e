package config

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
)

// maxFileSize leaves room for thousands of policies.
const maxFileSize = 1 << 20

// A file is one in TOML, and what messages call it.
type file struct{ kind, path string }

func (f file) read(limit int) (string, error) {
	opened, err := os.Open(f.path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", f.kind, err)
	}
	defer opened.Close()
	text, err := io.ReadAll(io.LimitReader(opened, int64(limit)+1))
	if err != nil {
		return "", fmt.Errorf("%s: %w", f.kind, err)
	}
	if len(text) > limit {
		return "", fmt.Errorf("%s is over the limit of %d bytes", f.place(0), limit)
	}
	return string(text), nil
}

func (f file) decode(text string) (doc map[string]any, lines outline, err error) {
	if _, err := toml.Decode(text, &doc); err != nil {
		return nil, lines, f.syntaxError(err)
	}
	return doc, outlineOf(text), nil
}

func (s *Set) file() file { return file{"config file", s.path} }

func (s *Set) place(line int) string { return s.file().place(line) }

// ReadFile applies the file that --config names, if any, to the settings that
// the command line left alone. Call it after [Set.ParseFlags].
func (s *Set) ReadFile() error {
	if s.path == "" {
		return nil
	}
	text, err := s.file().read(maxFileSize)
	if err != nil {
		return err
	}
	return s.apply(text)
}

func (s *Set) apply(text string) error {
	doc, lines, err := s.file().decode(text)
	if err != nil {
		return err
	}
	given := make(map[string]bool)
	s.flags.Visit(func(f *flag.Flag) { given[f.Name] = true })

	for _, key := range lines.inOrder(doc) {
		switch setting, line := s.byKey(key), lines.top[key]; {
		case key == policyKey && s.policies != nil:
			if err := s.applyPolicies(doc[key], lines); err != nil {
				return err
			}
		case setting == nil:
			s.warnUnknown(key, doc[key], line)
		case !given[setting.Flag]:
			if err := assign(setting.value, doc[key]); err != nil {
				return fmt.Errorf("%s: %s: bad value %s: %w", s.place(line), key, show(doc[key]), err)
			}
			setting.line = line
		}
	}
	return nil
}

func (f file) syntaxError(err error) error {
	parseErr, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", f.place(0), err)
	}
	message := parseErr.Message
	if parseErr.LastKey != "" {
		message = parseErr.LastKey + ": " + message
	}
	return fmt.Errorf("%s: %s", f.place(parseErr.Position.Line), strings.Join(strings.Fields(message), " "))
}

func (f file) place(line int) string {
	if line == 0 {
		return f.kind + " " + f.path
	}
	return fmt.Sprintf("%s %s, line %d", f.kind, f.path, line)
}

func (s *Set) byKey(key string) *Setting {
	i := slices.IndexFunc(s.settings, func(setting *Setting) bool { return key != "" && setting.Key == key })
	if i < 0 {
		return nil
	}
	return s.settings[i]
}

func (s *Set) warnUnknown(key string, value any, line int) {
	if _, table := value.(map[string]any); table {
		s.warnings = append(s.warnings, fmt.Sprintf("%s: ignoring the table %q and all its keys; settings go at the top level", s.place(line), key))
		return
	}
	// Some keys are unlike their flags, so a flag's name leads to its key too.
	keys := make(map[string]string)
	for _, setting := range s.settings {
		if setting.Key != "" {
			keys[setting.Key], keys[setting.Flag] = setting.Key, setting.Key
		}
	}
	if s.policies != nil {
		keys[policyKey] = policyKey
	}
	s.warnings = append(s.warnings, fmt.Sprintf("%s: ignoring the unknown key %q; the nearest is %s",
		s.place(line), key, keys[nearest(key, slices.Sorted(maps.Keys(keys)))]))
}

// assign gives a setting its value from the file.
func assign(to flag.Value, value any) error {
	array, isArray := value.([]any)
	if list, isList := to.(listValue); isArray && isList {
		items := make([]string, len(array))
		for i, item := range array {
			var ok bool
			if items[i], ok = textOf(item); !ok {
				return errors.New("want an array of single values")
			}
		}
		return list.setItems(items)
	}
	text, ok := textOf(value)
	if !ok {
		return errors.New("want a single string, number or boolean")
	}
	if v, ok := to.(fileValue); ok {
		return v.setFromFile(text)
	}
	return to.Set(text)
}

// textOf returns a single TOML value as it would be written in a flag.
func textOf(value any) (string, bool) {
	switch v := value.(type) {
	case string, int64, bool:
		return fmt.Sprint(v), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	}
	return "", false
}

// show returns a TOML value for an error: short, and on one line.
func show(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprintf("%.80q", fmt.Sprint(value))
	}
	return fmt.Sprintf("%.80s", text)
}
