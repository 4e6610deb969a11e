package policy_test

import (
	"testing"

	"github.com/millrace/millrace/pkg/policy"
)

func TestEphemeralTargetNeedsEphemeralChannels(t *testing.T) {
	for _, tc := range []struct {
		topic, channel string
		valid          bool
	}{
		{"t", "c", false},
		{"*", "*", false},
		{"t", "*ephemeral", false},
		{"t", "*#ephemeral", true},
		{"t#ephemeral", "c", true},
	} {
		for _, field := range []string{"dead_topic", "forward_to"} {
			_, err := policy.Parse(tc.topic, tc.channel, []byte(`{"`+field+`":"d#ephemeral"}`))
			if (err == nil) != tc.valid {
				t.Errorf("%s on %s/%s: %v", field, tc.topic, tc.channel, err)
			}
		}
	}
}
