package admin

import (
	"slices"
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

// cancel takes the messages that search has published.
func (s *workday) cancel(t *testing.T) {
	a, b, idle := s.cluster.Nodes[0], s.cluster.Nodes[1], s.cluster.Nodes[2]
	stored := func(topic string) []rig.Object {
		return a.Get(t, "/topic/find?key=ada&topic="+topic).JSON().List("messages")
	}
	s.open(t, s.url+"/topics/mail?tab=search&key=ada")
	s.click(t, "main button", "Cancel all with this key")
	s.see(t, "[aria-label=Preview] tr", name(t, a)+"Ready21 message and 1 dead letter")
	s.see(t, "[aria-label=Preview] tr", name(t, b)+"Ready11 message")
	s.see(t, "[aria-label=Preview] tr", name(t, idle)+"Not there")
	s.snap(t, "dialog-cancel")

	// A node that gets the topic makes it ask again. Later messages on the others are spared.
	b.Publish(t, "mail?key=ada", "shown next time")
	idle.Publish(t, "mail?key=ada", "new here")
	s.click(t, "dialog button.primary", "Cancel the messages")
	s.see(t, "dialog .banner", "Nothing was done: look again")
	s.see(t, "[aria-label=Preview] tr", name(t, b)+"Ready22 messages")
	b.Publish(t, "mail?key=ada", "the last")
	s.click(t, "dialog button.primary", "Cancel the messages")
	s.see(t, "dialog .result tr", name(t, b)+"Done2 messages cancelled")
	s.see(t, "dialog .result tr", name(t, idle)+"Done1 message cancelled")
	s.snap(t, "dialog-cancel-result")
	s.click(t, "dialog button", "Close")
	s.see(t, "[aria-label=Matches] .standings", "CancelledauditCancelledsender")
	s.with(t, "[aria-label=Matches] > li", "the last", "if (!e.textContent.includes('Waitingaudit')) return false")

	s.with(t, "[aria-label=Matches] > li", "welcome, Ada", "e.querySelector('[aria-label^=Erase]').click()")
	s.see(t, "[aria-label=Preview]", "1 message and 1 dead letter")
	s.snap(t, "dialog-erase")
	s.confirm(t, "Erase the message", "1 message and 1 dead letter erased")
	s.see(t, "h2", "4 matches")
	if left := slices.Concat(stored("mail"), stored("mail.sender.dead")); len(left) > 0 {
		t.Errorf("after the erase, its node has %v", left)
	}
}
