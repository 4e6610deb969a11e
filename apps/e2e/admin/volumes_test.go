package admin

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// volumeOf returns the id of a volume that a node leads.
func volumeOf(t *testing.T, node *rig.Daemon) string {
	t.Helper()
	return node.Get(t, "/volumes").JSON().Find("volumes", "leader", name(t, node)).Text("id")
}

func (s *workday) failover(t *testing.T) {
	founder := s.cluster.Nodes[2]
	s.setPolicy(t, "topic=ledger", "replicas", "3")
	founder.Create(t, "ledger", "books")
	founder.Publish(t, "ledger", rig.Bodies(6)...)
	founder.Publish(t, "ledger?key=refund", "to be cancelled")
	s.cluster.AwaitWhole(t)
	id, lost := volumeOf(t, founder), name(t, founder)

	s.open(t, s.url+"/topics/ledger")
	s.click(t, "[aria-label=Volumes] a", id)
	s.see(t, ".heading", "Whole")
	s.see(t, "[aria-label=Copies] tr", lost+"Leader, founderIn step")

	before := s.admin.Post(t, "/api/plan/cancel", `{"topic":"ledger","key":"refund"}`).JSON().Object("plan")
	founder.Kill()
	s.see(t, ".heading", "2 of 3 copies")
	s.see(t, "[aria-label=Copies] tr", lost+"Follower, founderAway")
	s.see(t, "[aria-label=Copies] tr", "LeaderIn step")
	s.see(t, "[aria-label=Topics] tr", "ledger7")
	s.snap(t, "volume-failover")
	s.click(t, ".crumbs a", "Volumes")
	s.see(t, "[aria-label=Volumes] tr", id+"2 of 3 copies")
	s.snap(t, "volumes-failover")

	// A cancel that was planned before the failover asks again, and then finds the new leader.
	again := s.admin.Post(t, "/api/apply/cancel", before.String()).JSON()
	again.Expect(t, rig.Object{"results": rig.Absent})
	done := s.admin.Post(t, "/api/apply/cancel", again.Object("plan").String()).JSON()
	done.Find("results", "status", "done").Expect(t, rig.Object{"result": rig.Object{"cancelled": 1}})
	done.Find("results", "node", lost).Expect(t, rig.Object{"status": "missing"})

	founder.Restart(t)
	s.see(t, "[aria-label=Volumes] tr", id+"Whole"+lost)
	s.cluster.AwaitWhole(t)
}

func (s *workday) drainNode(t *testing.T) {
	node := s.cluster.Nodes[2]
	node.Create(t, "letters", "post")
	node.Publish(t, "letters", rig.Bodies(9)...)
	s.open(t, s.url+"/nodes/"+name(t, node))
	s.see(t, "[aria-label=Volumes]", "Whole")

	s.click(t, "main button", "Drain")
	s.fill(t, "handover", "false")
	s.click(t, "dialog button.primary", "Preview")
	s.see(t, "dialog .banner", "It may wait for ever")
	s.see(t, "dialog .banner", "will be a copy short")
	s.snap(t, "dialog-drain")
	node.Get(t, "/drain").JSON().Expect(t, rig.Object{"draining": false})
	s.confirm(t, "Drain", "The drain has begun")
	s.see(t, "[aria-label='What blocks the drain'] tr", "letters / post")
	s.see(t, "main footer", "remains on this node, as the drain has no handover")
	s.snap(t, "node-draining")
	node.Post(t, "/pub?topic=letters", "late").Fails(503, "DRAINING")

	s.click(t, "main button", "Cancel drain")
	s.snap(t, "dialog-cancel-drain")
	s.confirm(t, "Take publishes again", "Done")
	node.Publish(t, "letters", "late")

	s.click(t, "main button.danger", "Drain")
	s.click(t, "dialog button.primary", "Preview")
	s.confirm(t, "Drain", "Done")
	node.AwaitExit(t)
	s.see(t, ".banner", "This node was drained, and has exited")
	s.cluster.Remove(node)
	s.open(t, s.url+"/topics/letters/post")
	s.see(t, ".tiles", "Waiting10")
	if !slices.ContainsFunc(s.cluster.Nodes, func(peer *rig.Daemon) bool { return peer.Channel(t, "letters", "post").Int("depth") == 10 }) {
		t.Error("no peer has the 10 messages")
	}
}

// mixed adds a stock node, which can neither search nor drain.
func (s *workday) mixed(t *testing.T) {
	stock, own := rig.Stock.NSQD(t, "--lookupd-tcp-address="+s.cluster.Lookupds[0].TCP), s.cluster.Nodes[0]
	for _, node := range []*rig.Daemon{stock, own} {
		node.Create(t, "mixed", "both")
		node.Publish(t, "mixed", "on "+name(t, node))
	}
	s.cluster.Lookupds[0].AwaitProducers(t, "mixed", stock, own)
	lacking := name(t, stock) + ": this daemon does not have that route"

	s.open(t, s.url+"/topics/mixed/both")
	s.see(t, ".tiles", "Waiting2")
	for _, tab := range []string{"/both?tab=messages", "?tab=messages", "?tab=search&contains=on"} {
		s.open(t, s.url+"/topics/mixed"+tab)
		s.see(t, ".message pre", "on "+name(t, own))
		s.see(t, ".banner", lacking)
	}
	s.snap(t, "mixed-search")
	s.click(t, "[aria-label=Matches] button", "Cancel")
	s.see(t, "[aria-label=Preview] tr", name(t, stock)+"Refuses")
	s.click(t, "dialog button.primary", "Cancel the message")
	s.see(t, "dialog .result tr", name(t, own)+"Done")
	s.see(t, "dialog .result tr", name(t, stock)+"Failed")
	s.click(t, "dialog button", "Close")

	s.open(t, s.url+"/nodes/"+name(t, stock))
	s.see(t, ".tiles", "NSQ 1.")
	s.lack(t, "main button", "Drain")
	s.open(t, s.url+"/volumes")
	s.see(t, "[aria-label=Volumes]", name(t, own))
}

// loseMajority leaves one of the three nodes.
func (s *workday) loseMajority(t *testing.T) {
	last, lost := s.cluster.Nodes[0], name(t, s.cluster.Nodes[1])
	id := last.Get(t, "/volumes").JSON().List("copies")[0].Text("volume")
	last.Publish(t, "plain?key=k", "one")
	s.cluster.Nodes[1].Kill()
	s.open(t, s.url+"/volumes/"+id)
	s.see(t, ".heading", "No leader")
	s.snap(t, "volume-leaderless")

	s.open(t, s.url+"/topics/plain?tab=search&key=k")
	s.see(t, ".banner", "Not every node is included")
	s.see(t, ".banner", lost+": ")
	s.click(t, "main button", "Cancel all")
	s.see(t, "[aria-label=Preview] tr", lost+"Missing")
	s.confirm(t, "Cancel the messages", lost+"Not reached")

	// The last node has a copy of this topic's volume, and can't act on it.
	rig.Until(t, "a cancel of the replicated topic is refused", func() bool {
		return strings.Contains(s.admin.Post(t, "/api/plan/cancel", `{"topic":"ledger","key":"k"}`).OK(), "which no node led")
	})
}
