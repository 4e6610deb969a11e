package tcp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/policy"
)

func TestOnlyClientsThatAskOutliveARefusal(t *testing.T) {
	t.Parallel()
	refusals := map[string]string{
		"E_TOPIC_FULL":     pub("t", strings.Repeat("x", 20<<10)),
		"E_NO_ROUTE":       pub("t?mandatory=1", "x"),
		"E_NO_TRANSACTION": pub("t?commit=none", "x"),
		"E_BAD_OPTION":     pub("t?kye=a", "x"),
	}
	for request, staysOpen := range map[string]bool{
		`{}`:                            false,
		`{"user_agent":"pynsq/0.9.1"}`:  false,
		`{"user_agent":"go-nsq/1.1.0"}`: true,
		`{"user_agent":"+metadata to_nsq/1.3.0 go-nsq/1.1.0"}`: true,
		`{"keep_open":true}`: true,
	} {
		for code, refused := range refusals {
			t.Run(request+code, func(t *testing.T) {
				n := startNode(t, func(_ *Config, o *node.Options) {
					o.Policies = policy.NewSet([]policy.Policy{
						{Topic: "t", Fields: map[string]json.RawMessage{"max_bytes": json.RawMessage("10000")}},
					}, nil)
				})
				c := n.dial(t, identify(request), pub("t", "before"), refused, pub("t", "behind"), pub("free", "behind"))
				c.expect("OK", "OK", code)
				want := 1
				if staysOpen {
					c.expect("OK", "OK")
					want = 3
				} else {
					c.expectEOF()
				}
				if got := n.stored(); got != want {
					t.Errorf("%d messages were stored, want the %d that got OK", got, want)
				}
			})
		}
	}
}
