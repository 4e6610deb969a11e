package config

import (
	"cmp"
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

	"github.com/millrace/millrace/pkg/policy"
)

// maxFileSize leaves room for thousands of policies.
const maxFileSize = 1 << 20

const policyKey = "policy"

// ReadFile applies the file that --config names, if any, to the settings that
// the command line left alone. Call it after [Set.ParseFlags].
func (s *Set) ReadFile() error {
	if s.path == "" {
		return nil
	}
	f, err := os.Open(s.path)
	if err != nil {
		return fmt.Errorf("config file: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("config file: %w", err)
	}
	if len(text) > maxFileSize {
		return fmt.Errorf("config file %s is over the limit of %d bytes", s.path, maxFileSize)
	}
	return s.apply(string(text))
}

func (s *Set) apply(text string) error {
	var doc map[string]any
	if _, err := toml.Decode(text, &doc); err != nil {
		return s.syntaxError(err)
	}
	given := make(map[string]bool)
	s.flags.Visit(func(f *flag.Flag) { given[f.Name] = true })

	lines := outlineOf(text)
	inFileOrder := func(a, b string) int { return cmp.Or(lines.top[a]-lines.top[b], cmp.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(doc), inFileOrder) {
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

func (s *Set) syntaxError(err error) error {
	parseErr, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", s.place(0), err)
	}
	message := parseErr.Message
	if parseErr.LastKey != "" {
		message = parseErr.LastKey + ": " + message
	}
	return fmt.Errorf("%s: %s", s.place(parseErr.Position.Line), strings.Join(strings.Fields(message), " "))
}

func (s *Set) place(line int) string {
	if line == 0 {
		return "config file " + s.path
	}
	return fmt.Sprintf("config file %s, line %d", s.path, line)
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

func (s *Set) applyPolicies(value any, lines outline) error {
	// Policies are JSON everywhere else, so these take the same road.
	var tables []map[string]json.RawMessage
	encoded, err := json.Marshal(value)
	if err != nil || json.Unmarshal(encoded, &tables) != nil {
		return fmt.Errorf("%s: %s: want tables that each start with [[policy]], with finite numbers", s.place(lines.top[policyKey]), policyKey)
	}
	var policies []policy.Policy
	seen := make(map[string]bool)
	for i, table := range tables {
		p, err := policyOf(table)
		if err == nil && seen[p.String()] {
			err = fmt.Errorf("an earlier table is also for %s", p)
		}
		if err != nil {
			return s.policyError(err, lines, i)
		}
		seen[p.String()] = true
		policies = append(policies, p)
		if _, forwards := p.Fields["forward_to"]; forwards {
			if err := policy.NewSet(nil, policies).CheckLoops(); err != nil {
				return s.policyError(err, lines, i)
			}
		}
	}
	*s.policies = policies
	return nil
}

func policyOf(table map[string]json.RawMessage) (policy.Policy, error) {
	p := policy.Policy{Fields: table}
	for key, pattern := range map[string]*string{"topic": &p.Topic, "channel": &p.Channel} {
		if raw, ok := table[key]; ok && json.Unmarshal(raw, pattern) != nil {
			return p, &policy.FieldError{Field: key, Err: errors.New("want a name or glob in quotes")}
		}
		delete(table, key)
	}
	return p, p.Validate()
}

func (s *Set) policyError(err error, lines outline, table int) error {
	field := ""
	if fieldErr, ok := errors.AsType[*policy.FieldError](err); ok {
		field = fieldErr.Field
	}
	place := s.place(lines.inPolicy(table, field))
	if s.byKey(field) != nil && field != "msg_timeout" {
		return fmt.Errorf("%s: %s is not a policy field: move it above the first [[policy]]", place, field)
	}
	return fmt.Errorf("%s: policy: %w", place, err)
}
