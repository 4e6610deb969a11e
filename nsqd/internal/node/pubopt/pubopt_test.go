package pubopt

import (
	"errors"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

var limits = Limits{MaxDefer: time.Hour}

var accepted = map[string]*broker.PublishOptions{
	"":                             nil,
	"&&":                           nil,
	"key=b&key=a%26+;":             {Keys: []string{"b", "a& ;"}},
	"to=x&to=y%23ephemeral":        {To: []string{"x", "y#ephemeral"}, Mandatory: true},
	"to_re=^eu&mandatory=0":        {ToPattern: regexp.MustCompile("^eu"), Mandatory: true},
	"defer=0d1h":                   {Defer: time.Hour},
	"at=2020-01-02T03:04:05+01:00": {At: time.Date(2020, 1, 2, 2, 4, 5, 0, time.UTC)},
	"priority=high":                {Priority: protocol.PriorityHigh},
	"priority=normal":              {},
	"priority=low":                 {Priority: protocol.PriorityLow},
	"mandatory=1&defer=3600000":    {Mandatory: true, Defer: time.Hour},
	"h.a=1&h.B=&h.a=2":             {Headers: map[string][]string{"a": {"1", "2"}, "B": {""}}},
	"dedup=d&prepare=p":            {Dedup: "d", Prepare: "p"},
	"commit=c&abort=a":             {Commit: "c", Abort: "a"},
	"reply_to=answers&corr=7":      {ReplyTo: "answers", Corr: "7"},
	"reply=00000000000000ff":       {Reply: new(protocol.ID(255))},
	"key=" + long(protocol.MaxOptionsLength-4): {Keys: []string{long(protocol.MaxOptionsLength - 4)}},
}

// refused maps a query to the option that its error must name.
var refused = map[string]string{
	"kye=a":                           "kye",
	"ids=1":                           "ids",
	"=a":                              "",
	"key":                             "key",
	"key=%zz":                         "key",
	"key=%ff":                         "key",
	"dedup=a&dedup=b":                 "dedup",
	"to=a+b":                          "to",
	"to_re=(":                         "to_re",
	"priority=urgent":                 "priority",
	"priority=1":                      "priority",
	"priority=high&priority=low":      "priority",
	"mandatory=please":                "mandatory",
	"defer=-1":                        "defer",
	"defer=1w":                        "defer",
	"defer=1d":                        "defer",
	"defer=1.5":                       "defer",
	"at=2020-01-02":                   "at",
	"at=2200-01-01T00:00:00Z":         "at",
	"at=0001-01-01T00:00:00Z":         "at",
	"at=2020-01-01T00:00:00Z&defer=0": "at",
	"defer=3600001":                   "defer",
	"h.=v":                            "h.",
	"h.millrace-cause=v":              "h.millrace-cause",
	"h.Millrace-Corr=v":               "h.Millrace-Corr",
	"reply_to=a/b":                    "reply_to",
	"reply=ff":                        "reply",
	"corr=" + long(maxToken+1):        "corr",
	"to_re=" + long(maxPattern+1):     "to_re",
	"key=a&h.big=" + long(protocol.MaxOptionsLength): "h.big",
}

func long(n int) string { return strings.Repeat("x", n) }

func TestParseAccepts(t *testing.T) {
	for query, want := range accepted {
		if got, err := Parse(query, limits); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Parse(%.40q) = %+v, %v; want %+v", query, got, err, want)
		}
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for query, want := range refused {
		_, err := Parse(query, limits)
		if e, ok := errors.AsType[*Error](err); !ok || e.Option != want {
			t.Errorf("Parse(%.40q) = %v, want an error about %q", query, err, want)
		}
	}
}

func TestFromValuesIsBounded(t *testing.T) {
	if _, err := FromValues(url.Values{"key": {long(protocol.MaxOptionsLength / 2), long(protocol.MaxOptionsLength / 2)}}, limits); err == nil {
		t.Error("options over the limit were accepted")
	}
}

// A message that HTTP takes must be able to go on over TCP.
func TestEscapesDoNotCountTowardsTheLimit(t *testing.T) {
	for over, wantErr := range []bool{false, true} {
		values := url.Values{"h.a": {strings.Repeat("/", protocol.MaxOptionsLength-len("h.a")+over)}}
		_, plainErr := FromValues(values, limits)
		_, escapedErr := Parse(values.Encode(), limits)
		if (plainErr != nil) != wantErr || (escapedErr != nil) != wantErr {
			t.Errorf("%d over the limit: plain gives %v, and escaped %v", over, plainErr, escapedErr)
		}
	}
}

func TestSplitAndKnown(t *testing.T) {
	if topic, query := Split("t#ephemeral?to_re=a?"); topic != "t#ephemeral" || query != "to_re=a?" {
		t.Errorf("Split = %q, %q", topic, query)
	}
	for name, want := range map[string]bool{"key": true, "h.x": true, "topic": false, "ids": false} {
		if Known(name) != want {
			t.Errorf("Known(%q) = %v", name, !want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for query := range accepted {
		f.Add(query)
	}
	for query := range refused {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		o, err := Parse(query, limits)
		if _, named := errors.AsType[*Error](err); err != nil && (!named || o != nil) {
			t.Fatalf("got %+v with %v", o, err)
		}
		if o == nil {
			return
		}
		if len(query) > maxEscaped || o.Defer < 0 || o.Defer > limits.MaxDefer {
			t.Fatalf("accepted %+v", o)
		}
		for name := range o.Headers {
			if strings.HasPrefix(name, reservedHeader) {
				t.Fatalf("accepted header %q", name)
			}
		}
		if standard, err := url.ParseQuery(query); err == nil && !reflect.DeepEqual(o.Keys, standard["key"]) {
			t.Fatalf("keys are %q, but net/url finds %q", o.Keys, standard["key"])
		}
	})
}

func TestAPatternCannotGrowByRepeats(t *testing.T) {
	for expr, allowed := range map[string]bool{
		`^[a-z]{1,64}(#ephemeral)?$`:                true,
		strings.Repeat("a", maxPattern):             true,
		"(" + strings.Repeat("a", 1000) + "){1000}": false,
		strings.Repeat("(a{30}){30,}", 10):          false,
	} {
		if _, err := FromValues(map[string][]string{"to_re": {expr}}, Limits{}); (err == nil) != allowed {
			t.Errorf("%.40s: got %v, want allowed = %v", expr, err, allowed)
		}
	}
}
