package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

type options struct {
	Name      string
	Format    string
	On        bool
	Count     int
	Size      int64
	Timeout   time.Duration
	Peers     []string
	Quantiles []float64
	Policies  []policy.Policy
}

func define() (*Set, *options) {
	s, o := New("test"), &options{Name: "default", Count: 1, Peers: []string{"default"}}
	s.String(&o.Name, "name", "a `label`")
	s.Choice(&o.Format, "format", "a format", "text", "json")
	s.Bool(&o.On, "on", "a switch")
	s.Int(&o.Count, "max-count", "a count")
	s.Size(&o.Size, "size", "a size")
	s.Duration(&o.Timeout, "timeout", "a wait")
	s.Strings(&o.Peers, "peer", "a peer").Key = "other_addresses"
	s.Floats(&o.Quantiles, "quantile", "a quantile").Key = "quantiles"
	s.Policies(&o.Policies)
	return s, o
}

// load reads args and a file that holds text.
func load(t *testing.T, text string, args ...string) (*Set, *options, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.cfg")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s, o := define()
	if err := s.ParseFlags(append([]string{"--config", path}, args...)); err != nil {
		t.Fatal(err)
	}
	return s, o, s.ReadFile()
}

const clean = `name = "n"
on = true
max_count = 10
size = 2048
timeout = "1.5s"
other_addresses = ["a:1", "b:2"]
quantiles = [0.5, 1.0]
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := &options{Name: "n", On: true, Count: 10, Size: 2048, Timeout: 1500 * time.Millisecond, Peers: []string{"a:1", "b:2"}, Quantiles: []float64{0.5, 1}}
	swap := func(from, to string) string { return strings.ReplaceAll(clean, from, to) }
	for name, text := range map[string]string{
		"clean":                 clean,
		"BOM":                   "\ufeff" + clean,
		"CRLF":                  swap("\n", "\r\n"),
		"no final newline":      strings.TrimSpace(clean),
		"milliseconds":          swap(`"1.5s"`, `1500`),
		"quoted milliseconds":   swap(`"1.5s"`, `"1500"`),
		"list with commas":      swap(`["a:1", "b:2"]`, `"a:1, b:2,"`),
		"quantiles with commas": swap(`[0.5, 1.0]`, `"0.5,1"`),
		"whole quantile":        swap(`1.0`, `1`),
		"quoted number":         swap(`10`, `"010"`),
		"size with a unit":      swap(`2048`, `"2KiB"`),
		"quoted boolean":        swap(`true`, `"true"`),
		"one for true":          swap(`true`, `1`),
	} {
		s, got, err := load(t, text)
		if err != nil || !reflect.DeepEqual(got, want) || len(s.Warnings()) > 0 {
			t.Errorf("%s: got %+v, %v, %q", name, got, err, s.Warnings())
		}
	}
}

func TestFlagsBeatTheFile(t *testing.T) {
	_, got, err := load(t, clean, "-on=false", "--max-count", "1", "--peer=x,y", "-peer", "z", "--quantile=0.5,0.99", "--quantile=0.9")
	want := &options{Name: "n", Count: 1, Size: 2048, Timeout: 1500 * time.Millisecond, Peers: []string{"x,y", "z"}, Quantiles: []float64{0.99, 0.9, 0.5}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrorsNameFileLineAndKey(t *testing.T) {
	for text, want := range map[string]string{
		"\n\ntimeout = \"soon\"":               `line 3: timeout: bad value "soon": want a duration`,
		"\ufefftimeout = 1.5":                  `line 1: timeout: bad value 1.5: want a duration`,
		"# on = 1\r\n\"on\" = 2\r\n":           `line 2: on: bad value 2: want true or false`,
		"max_count = \"a\\nb\"":                `line 1: max_count: bad value "a\nb": want a whole number`,
		"size = \"1M\"":                        `line 1: size: bad value "1M": want a number of bytes`,
		"format = \"xml\"":                     `line 1: format: bad value "xml": want one of text, json`,
		"name = [\"a\"]":                       `line 1: name: bad value ["a"]: want a single`,
		"other_addresses = [[\"a\"]]":          `line 1: other_addresses: bad value [["a"]]: want an array of single`,
		"on = true\ntimeout = 5s":              `line 2: `,
		"on = true\non = false":                `line 2: `,
		"\xff\xfeo\x00n\x00=\x001\x00":         `UTF-16`,
		"[policy]\ntopic = \"t\"":              `line 1: policy: want tables that each start with [[policy]]`,
		"[[policy]]\npaused = true":            `line 1: policy: "topic": bad value`,
		"[[policy]]\ntopic = 7":                `line 2: policy: "topic": want a name`,
		"[[policy]]\ntopic='t'\nmax_count = 1": `line 3: max_count is not a policy field: move it above`,

		"[[policy]]\ntopic='t'\nsync='no'\n[[policy]]\ntopic='u'\nsync='fsync'": `line 3: policy: "sync": bad value "no"`,
		"[[policy]]\ntopic='t'\n[[policy]]\ntopic='t'":                          `line 3: policy: an earlier table is also for t`,
		"[[policy]]\ntopic='*'\nchannel='c'\nforward_to='all'":                  `line 4: policy: "forward_to": messages would go round`,
	} {
		_, _, err := load(t, text)
		if got := fmt.Sprint(err); !strings.Contains(got, "test.cfg") || !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	s, o, err := load(t, "timout = 5\nmax-count = 2\npeer = 'x'\n[nsqd]\nname = 'n'", "--on", "false")
	want := []string{
		`from "false" on`,
		`line 1: ignoring the unknown key "timout"; the nearest is timeout`,
		`line 2: ignoring the unknown key "max-count"; the nearest is max_count`,
		`line 3: ignoring the unknown key "peer"; the nearest is other_addresses`,
		`line 4: ignoring the table "nsqd"`,
	}
	if err != nil || len(s.Warnings()) != len(want) || o.Count != 1 {
		t.Fatalf("got %+v, %v, %q", o, err, s.Warnings())
	}
	for i, got := range s.Warnings() {
		if !strings.Contains(got, want[i]) {
			t.Errorf("got %s, want %s", got, want[i])
		}
	}
}

func TestPolicies(t *testing.T) {
	_, o, err := load(t, "[[policy]]\ntopic = 'a*'\nmax_bytes = '1KiB'\n\n[[policy]]\ntopic = 'ab'\nchannel = 'c'\nbind = ['k']\nrate = 2.5")
	if err != nil {
		t.Fatal(err)
	}
	set := policy.NewSet(nil, o.Policies)
	if c := set.Channel("ab", "c", false); set.Topic("ab", false).MaxBytes != 1024 || c.Rate != 2.5 || len(c.Bind) != 1 {
		t.Errorf("got %s", o.Policies)
	}
}

func TestLocate(t *testing.T) {
	s, _, _ := load(t, clean, "--size=1")
	if got := s.Locate(errors.New("--max-count is odd")).Error(); !strings.HasSuffix(got, "test.cfg, line 3: max_count: --max-count is odd") {
		t.Errorf("a value from the file: %s", got)
	}
	if got := s.Locate(errors.New("--size is odd")).Error(); got != "--size is odd" {
		t.Errorf("a value from a flag: %s", got)
	}
}

func TestBadFlags(t *testing.T) {
	for arg, want := range map[string]string{
		"--max-cout=1": `unknown flag "--max-cout"; the nearest is --max-count`,
		"--timeout=5":  "want a duration with a unit",
		"--name":       "needs an argument",
	} {
		s, _ := define()
		if err := s.ParseFlags([]string{arg}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", arg, err)
		}
	}
}

func TestHelp(t *testing.T) {
	s, _ := define()
	var help strings.Builder
	s.WriteHelp(&help)
	for _, want := range []string{"--name label\n    \ta label (default default)\n", "--on\n", "--timeout duration\n    \ta wait\n", "--format text|json\n"} {
		if !strings.Contains(help.String(), want) {
			t.Errorf("no %q in:\n%s", want, &help)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(clean)
	f.Add("[[policy]]\ntopic='t'\nchannel='c'\nrate=inf")
	f.Add("policy = [{topic = 't', sync = 1979-05-27}]")
	f.Fuzz(func(t *testing.T, text string) {
		s, _ := define()
		err := s.apply(text)
		if report := fmt.Sprint(err, s.Warnings()); strings.ContainsAny(report, "\r\n") {
			t.Errorf("more than one line: %q", report)
		}
	})
}
