package migrate

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// TestMigrationPage follows the page's steps from a cluster of NSQ. It also starts
// from Millrace without gossip, so that the later steps are tested where NSQ is not at hand.
func TestMigrationPage(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, from rig.Kit) {
		lookupds := []*rig.Daemon{from.Lookupd(t), from.Lookupd(t)}
		var nodes []*rig.Daemon
		var waiting []string
		for range 3 {
			node := from.NSQD(t, "--lookupd-tcp-address="+lookupds[0].TCP, "--lookupd-tcp-address="+lookupds[1].TCP)
			node.Create(t, "orders", "billing")
			waiting = append(waiting, backlog(t, node, "orders", 100)...)
			node.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 100})
			nodes = append(nodes, node)
		}
		admin := from.Admin(t, "--lookupd-http-address="+lookupds[0].HTTP, "--lookupd-http-address="+lookupds[1].HTTP)

		gossip := func(lookupd *rig.Daemon) string {
			return net.JoinHostPort(lookupd.Process.Host(), strconv.Itoa(rig.Port(lookupd.TCP)+1000))
		}
		here := strings.NewReplacer("look1:5160", gossip(lookupds[0]), "look2:5160", gossip(lookupds[1]), "look1:4161", lookupds[0].HTTP)
		blocks := rig.Blocks(t, "migration.md", "sh")
		join, check := strings.Fields(here.Replace(blocks[0])), strings.Fields(here.Replace(blocks[1]))
		replace := func(d *rig.Daemon, flags ...string) {
			d.Stop(t)
			d.Replace(t, rig.Millrace, flags...)
		}
		replaceNodes := func(flags ...string) {
			for _, node := range nodes {
				replace(node, flags...)
				rig.Until(t, node.String()+" is ready", func() bool { return node.Get(t, "/ready").Status == 200 })
			}
			lookupds[0].AwaitNodes(t, nodes...)
		}

		for _, lookupd := range lookupds {
			replace(lookupd) // with no consumer yet, there is no need to wait 30 s for stock nodes
		}
		replaceNodes()
		if r := rig.Millrace.Run(t, check[0], check[1:]...); r.Code != 1 {
			t.Errorf("before gossip is on, doctor exits with %d:\n%s%s", r.Code, r.Stdout, r.Stderr)
		}
		for _, lookupd := range lookupds {
			replace(lookupd, join...)
			lookupd.AwaitProducers(t, "orders", nodes...)
		}
		replaceNodes(join...)
		admin.Kill()
		admin.Replace(t, rig.Millrace)
		rig.Eventually(t, func() error {
			if r := rig.Millrace.Run(t, check[0], check[1:]...); r.Code != 0 {
				return fmt.Errorf("doctor exits with %d:\n%s%s", r.Code, r.Stdout, r.Stderr)
			}
			return nil
		})

		admin.Await(t, "/api/topics/orders/billing", rig.Object{"depth": len(waiting)})
		if saved := lookupds[1].Put(t, "/policy?topic=orders", `{"retention":"1h"}`).JSON().Strings("saved"); len(saved) != len(nodes) {
			t.Errorf("a policy reached only %v", saved)
		}
		lookupds[0].Discover(t, "orders", "billing", nil).Await(t, waiting...)
	})
}
