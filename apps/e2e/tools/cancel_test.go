package tools

import "testing"

func TestCtlCancel(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "plain")
	for _, node := range c.Nodes {
		node.Post(t, "/pub?topic=orders&key=k", "reminder").OK()
	}
	first, second := c.Nodes[0].HTTP, c.Nodes[1].HTTP
	nsqctl.run("cancel orders", 2, "either --key or --id")
	nsqctl.run("cancel orders --id=7", 2, "--id")
	nsqctl.run("cancel orders/billing --key=k", 2, "every channel")
	nsqctl.run("cancel other --key=k", 1, "no node has the topic other")
	nsqctl.run("cancel orders --key=k", 1, first+" ready 1", `the key "k" from every channel, with their dead letters, for good: 2 in all`, "nothing was changed")
	nsqctl.run("cancel orders --key=k --yes", 0, first+" done 1 message cancelled", second+" done 1 message cancelled")
	nsqctl.run("cancel orders --key=k --erase", 1, `erases the messages of orders with the key "k"`, "nothing was changed")
	nsqctl.run("cancel orders --key=k --erase --yes", 0, first+" done 1 message erased")

	c.Nodes[1].Stop(t)
	c.Lookupds[0].AwaitNodes(t, c.Nodes[0])
	nsqctl.run("cancel orders --key=k", 3, first+" unchanged", second+": it")
}
