package node_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// TestScripts runs the cases in testdata, in both modes. Each starts at a line "# name" and
// gets a new node. Its steps, parted by newlines or semicolons, are commands
// from [commands], each followed by "=> result" unless it has none. A place is
// TOPIC or TOPIC/CHANNEL; a message is named by its body.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		for _, script := range strings.Split("\n"+string(text), "\n# ")[1:] {
			name, steps, _ := strings.Cut(script, "\n")
			for mode, first := range map[string]string{"default": "", "relaxed": "option SyncEvery=2500;"} {
				t.Run(strings.TrimSuffix(filepath.Base(file), ".txt")+"/"+name+"/"+mode, func(t *testing.T) {
					t.Parallel()
					synctest.Test(t, func(t *testing.T) { newScript(t).run(first + steps) })
				})
			}
		}
	}
}

// A script is the state of one case.
type script struct {
	*machine
	network  *network // nil for one node
	clients  map[string]*client
	ids      map[string]protocol.ID // by body
	receipts map[string]string      // by body
	pulled   []broker.Pulled
}

func newScript(t *testing.T) *script {
	return &script{
		machine: newMachine(t), clients: map[string]*client{},
		ids: map[string]protocol.ID{}, receipts: map[string]string{},
	}
}

func (s *script) run(steps string) {
	t := s.t
	t.Helper()
	for i, step := range strings.FieldsFunc(steps, func(r rune) bool { return r == '\n' || r == ';' }) {
		call, want, _ := strings.Cut(step, "=>")
		words := strings.Fields(call)
		run, ok := commands[words[0]]
		if !ok {
			t.Fatalf("step %d: no command %q", i+1, words[0])
		}
		if s.Node == nil && !slices.Contains([]string{"option", "unsettled", "nodes"}, words[0]) && s.network == nil {
			must(t, s.start())
			synctest.Wait() // or the step would race the work that a start begins
		}
		got := run(s, words[1:])
		synctest.Wait()
		if got != strings.TrimSpace(want) {
			t.Fatalf("step %d: %s\ngot: %s", i+1, step, got)
		}
	}
}

var errorNames = []struct {
	name string
	err  error
}{
	{"UnknownOutcome", broker.ErrUnknownOutcome}, {"TopicNotFound", broker.ErrTopicNotFound},
	{"ChannelNotFound", broker.ErrChannelNotFound}, {"ClientNotFound", broker.ErrClientNotFound},
	{"Closed", broker.ErrClosed}, {"Draining", broker.ErrDraining}, {"DiskFull", broker.ErrDiskFull},
	{"TopicFull", broker.ErrTopicFull}, {"Limit", broker.ErrLimit}, {"TooManyConsumers", broker.ErrTooManyConsumers},
	{"NoRoute", broker.ErrNoRoute}, {"NoTransaction", broker.ErrNoTransaction}, {"NoRequest", broker.ErrNoRequest},
	{"StaleReceipt", broker.ErrStaleReceipt}, {"BadReceipt", broker.ErrBadReceipt}, {"OutOfRange", broker.ErrOutOfRange},
	{"NoLeader", broker.ErrNoLeader}, {"Invalid", broker.ErrInvalid}, {"EIO", syscall.EIO}, {"EMFILE", syscall.EMFILE}, {"ENOSPC", syscall.ENOSPC},
}

// result is the name of err, or if that is nil the values.
func result(err error, values ...any) string {
	if err == nil {
		return strings.TrimSpace(fmt.Sprintln(values...))
	}
	for _, e := range errorNames {
		if errors.Is(err, e.err) {
			return e.name
		}
	}
	return err.Error()
}

// list joins names, and shortens a long list to its ends and its length.
func list(names []string) string {
	if n := len(names); n > 12 {
		return fmt.Sprintf("%s..%s (%d)", names[0], names[n-1], n)
	}
	return strings.Join(names, " ")
}

// number reads an integer, or a duration as nanoseconds.
func (s *script) number(text string) int64 {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	d, err := time.ParseDuration(text)
	must(s.t, err)
	return int64(d)
}

func (s *script) duration(text string) time.Duration { return time.Duration(s.number(text)) }

// assign sets the numeric fields of a struct from words like Field=1.
func (s *script) assign(to any, words []string) {
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		reflect.ValueOf(to).Elem().FieldByName(name).SetInt(s.number(value))
	}
}

// compare returns the fields of a struct that are not as words like Field=x,
// Field<1 and Field>1 say.
func (s *script) compare(of any, words []string) string {
	var wrong []string
	for _, word := range words {
		i := strings.IndexAny(word, "=<>")
		field := reflect.ValueOf(of)
		for name := range strings.SplitSeq(word[:i], ".") {
			field = field.FieldByName(name)
		}
		got, want := fmt.Sprint(field.Interface()), word[i+1:]
		if word[i] == '=' && got != want ||
			word[i] == '<' && s.number(got) >= s.number(want) ||
			word[i] == '>' && s.number(got) <= s.number(want) {
			wrong = append(wrong, word[:i]+"="+got)
		}
	}
	return strings.Join(wrong, " ")
}

// expand replaces a trailing @body by that message's id.
func (s *script) expand(text string) string {
	if before, body, ok := strings.Cut(text, "@"); ok && !strings.HasPrefix(text, "seq:") {
		return before + s.ids[body].String()
	}
	return text
}

// note remembers a message's id, and returns its label.
func (s *script) note(m *broker.Message) string {
	body, _, _ := strings.Cut(label(m), ":")
	s.ids[body] = m.ID
	return label(m)
}

func mapped[T any](words []string, f func(string) T) []T {
	values := make([]T, len(words))
	for i, word := range words {
		values[i] = f(word)
	}
	return values
}

func (s *script) idsOf(bodies []string) []protocol.ID {
	return mapped(bodies, func(body string) protocol.ID { return s.ids[body] })
}

func (s *script) receiptsOf(bodies []string) []string {
	return mapped(bodies, func(body string) string { return s.receipts[body] })
}
