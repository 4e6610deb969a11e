package admin

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func (s *workday) search(t *testing.T) {
	a, b := s.cluster.Nodes[0], s.cluster.Nodes[1]
	s.setPolicy(t, "topic=mail", "retention", `"1h"`)
	s.setPolicy(t, "topic=mail&channel=sender", "max_attempts", "1")
	for _, node := range []*rig.Daemon{a, b} {
		node.Create(t, "mail", "sender", "audit")
	}
	a.Publish(t, "mail?key=ada&h.tenant=acme", "welcome, Ada")
	sender := a.Subscribe(t, "mail", "sender", 1)
	died := sender.Message()
	sender.Req(died, 0)
	a.AwaitChannel(t, "mail.sender.dead", "held", rig.Object{"depth": 1})
	sender.Close()
	b.Post(t, "/pub?topic=mail&key=ada&defer=3000000&dedup=r-7", "reminder for Ada").OK()
	b.Publish(t, "mail?key=bob", "welcome, Bob")

	s.open(t, s.url+"/topics/mail/audit?tab=messages")
	s.click(t, "main a", "Search the topic")
	s.submit(t, "key", " ada ")
	s.see(t, "h2", "2 matches")
	s.see(t, "[aria-label=Matches] .standings", "WaitingauditDiedsender")
	s.see(t, "[aria-label=Matches] .standings li", "Deferredsenderdue at ")
	s.see(t, "[aria-label='Dead letters'] li", "Waits for a redriveDied in sender, as "+died.ID)
	s.snap(t, "search")

	for _, tc := range []struct{ field, value, body string }{
		{"id", died.ID, "welcome, Ada"},
		{"dedup", "r-7", "reminder for Ada"},
		{"header", "tenant: acme", "welcome, Ada"},
		{"contains", ", Bob", "welcome, Bob"},
	} {
		s.open(t, s.url+"/topics/mail?tab=search")
		s.submit(t, tc.field, tc.value)
		s.see(t, "[aria-label=Matches] pre", tc.body)
		s.see(t, "h2", "1 match")
	}
	s.submit(t, "id", "nonsense")
	s.see(t, ".banner", "16 hex digits")

	b.Publish(t, "mail?key=many", rig.Bodies(52)...)
	s.open(t, s.url+"/topics/mail?tab=search&key=many")
	s.see(t, "h2", "50 matches so far")
	s.click(t, "footer a", "Go on from there")
	s.see(t, "h2", "2 matches")
}
