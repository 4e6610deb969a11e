package node_test

import (
	"fmt"
	"strings"
)

func init() {
	commands["rounds"] = (*script).rounds // PLACE COUNT SIZE

	commands["logged"] = func(s *script, words []string) string {
		return result(nil, strings.Contains(s.log.String(), strings.Join(words, " ")))
	}
}

// rounds publishes in turn a tiny message that is delayed for a day, and a
// large one that is finished at once.
func (s *script) rounds(args []string) string {
	topic, _, _ := strings.Cut(args[0], "/")
	for i := range s.number(args[1]) {
		got := s.pub(topic+"?defer=86400000", "later") +
			s.pub(topic, "body"+strings.Repeat(".", int(s.number(args[2]))-len("body"))) +
			s.drain(args[:1])
		if got != "body" {
			return fmt.Sprintf("round %d: %s", i+1, got)
		}
	}
	return ""
}
