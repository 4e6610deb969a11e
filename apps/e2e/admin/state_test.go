package admin

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func (s *workday) pausesAndCauses(t *testing.T) {
	a, b := s.cluster.Nodes[0], s.cluster.Nodes[1]
	s.setPolicy(t, "topic=mail&channel=out", "rate", "0.001")
	for _, node := range []*rig.Daemon{a, b} {
		node.Create(t, "mail", "out")
		node.Publish(t, "mail", "1", "2")
	}
	a.Subscribe(t, "mail", "out", 5).Message()
	b.Post(t, "/channel/pause?topic=mail&channel=out", "").OK()
	s.open(t, s.url+"/")
	s.see(t, ".problems a.warning", "Paused on some nodes")
	s.snap(t, "causes")
	s.open(t, s.url+"/topics/mail/out?tab=nodes")
	s.see(t, ".heading", "Paused on 1 of 2 nodes")
	s.see(t, "[aria-label=Nodes] tr", "The rate limit")
	s.snap(t, "channel-waits")

	a.Post(t, "/topic/pause?topic=mail", "").OK()
	s.open(t, s.url+"/topics/mail/out")
	s.see(t, ".tiles", "Topic paused")
}

// outages comes last, as it stops the only lookupd and then nsqadmin.
func (s *workday) outages(t *testing.T) {
	s.open(t, s.url+"/")
	s.cluster.Lookupds[0].Kill()
	s.see(t, ".problems a", "Lookup daemon missing")
	s.open(t, s.url+"/nodes/"+name(t, s.cluster.Nodes[0]))
	s.see(t, "[aria-label=Topics]", "mail")

	s.open(t, s.url+"/policies")
	s.see(t, "main", "rate")
	s.admin.Kill()
	s.see(t, ".tools", "Offline")
	s.see(t, ".banner", "These figures are old")
}
