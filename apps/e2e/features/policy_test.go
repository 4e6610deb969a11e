package features

import (
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// The policy under test caps a topic, so that it shows in what a node does as
// well as in what it reports.
const capPolicy = "/policy?topic=capped*"

func awaitCap(t *testing.T, d *rig.Daemon, source string) {
	t.Helper()
	d.Await(t, "/policy?topic=capped", rig.Object{"effective": rig.Object{"max_bytes": rig.Object{"source": source}}})
}

func overCap(t *testing.T, node *rig.Daemon) rig.Reply {
	t.Helper()
	return node.Post(t, "/pub?topic=capped", string(make([]byte, 128<<10)))
}

func TestPolicyHoldsEverywhere(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 2, 3)
	expectCapped := func(node *rig.Daemon) {
		t.Helper()
		rig.Until(t, "the cap holds", func() bool { return overCap(t, node).Status == 507 })
	}

	start := time.Now()
	answer := cluster.Lookupds[0].Put(t, capPolicy, `{"max_bytes":"64KiB"}`).JSON()
	answered := time.Since(start)
	for _, member := range cluster.Members() {
		awaitCap(t, member, "cluster")
	}
	t.Logf("answered after %v, saved by %d nodes; seen on all 5 members after %v",
		answered, len(answer.Strings("saved")), time.Since(start))
	for _, node := range cluster.Nodes {
		expectCapped(node)
	}

	joiner := cluster.AddNode(t, launch.Config{})
	expectCapped(joiner)
	for _, node := range cluster.Nodes {
		if !slices.Contains(answer.Strings("saved"), node.HTTP) {
			node.Stop(t) // it has not vouched for having the policy on disk
		}
	}
	for _, member := range cluster.Members() {
		member.Kill()
	}
	for _, node := range cluster.Nodes { // each alone, so from its own disk
		node.Restart(t)
		overCap(t, node).Fails(507, "TOPIC_FULL")
		node.Kill()
	}
	for _, member := range cluster.Members() {
		member.Restart(t)
	}
	for _, member := range cluster.Members() {
		awaitCap(t, member, "cluster")
	}
}

func TestDeletedPolicyStaysDeleted(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 1, 2)
	lookupd, stayer, leaver := cluster.Lookupds[0], cluster.Nodes[0], cluster.Nodes[1]
	lookupd.Put(t, capPolicy, `{"max_bytes":"64KiB"}`).OK()
	awaitCap(t, leaver, "cluster")
	leaver.Stop(t)
	lookupd.AwaitNodes(t, stayer)
	lookupd.Do(t, "DELETE", capPolicy, "").OK()
	awaitCap(t, stayer, "default")

	// The worst order: while no running member knows of the deletion, the stale
	// node tells the lookupd of the policy again.
	stayer.Stop(t)
	lookupd.Restart(t)
	leaver.Restart(t)
	awaitCap(t, lookupd, "cluster")
	stayer.Restart(t)

	cluster.Settle(t)
	for _, member := range cluster.Members() {
		awaitCap(t, member, "default")
	}
	for _, node := range cluster.Nodes {
		rig.Until(t, "the cap is lifted", func() bool { return overCap(t, node).Status == 200 })
	}
}
