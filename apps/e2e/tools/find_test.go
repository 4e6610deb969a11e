package tools

import (
	"errors"
	"strings"
	"testing"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

func TestCtlFind(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "other")
	a, b := c.Nodes[0], c.Nodes[1]
	id := a.Post(t, "/pub?topic=orders&key=o-1&dedup=d&h.tenant=acme&ids=1", "poison").JSON().Strings("ids")[0]
	b.Post(t, "/pub?topic=orders&key=o-1&defer=3d", "remind\x1b[2J").OK()
	b.Post(t, "/pub?topic=orders&key=o-1&h.tenant=zed", "waiting").OK()

	// A reason may be any error's text.
	reason := "no such sku\xff" + strings.Repeat("é", 600)
	consumer := rig.NewConsumer(t, "orders", "billing", nil, func(m *nsq.Message) error {
		if string(m.Body) != "poison" {
			return nil
		}
		node := client.Node{URL: a.URL}
		err := errors.Join(node.Reject(t.Context(), "orders", "billing", m, reason), node.Reject(t.Context(), "orders", "billing", m, "again"))
		if err != nil {
			t.Error(err)
		}
		return nil
	})
	rig.Must(t, consumer.ConnectToNSQD(a.TCP))
	a.AwaitChannel(t, "orders", "billing", rig.Object{"dead_count": 1, "in_flight_count": 0, "clients": []rig.Object{{"finish_count": 2}}})

	nsqctl.run("find orders --key o-1", 0, a.HTTP+" "+id, "billing finished", "billing deferred due in 2d23h remind\\x1b[2J",
		"billing ready - waiting", "billing held in orders.billing.dead rejected; no such sku")
	for _, filter := range []string{"--id=" + strings.ToUpper(id), "--dedup=d", "--header=tenant=acme", "--key=o-1 --contains=ois"} {
		nsqctl.json("find orders "+filter, 0).Expect(t, rig.Object{
			"complete": true,
			"matches":  []rig.Object{{"node": a.HTTP, "id": id, "channels": rig.Object{"billing": rig.Object{"state": "finished"}}}},
			"dead_letters": []rig.Object{{"topic": "orders.billing.dead", "body": "poison", "headers": rig.Object{
				"millrace-origin-id": []string{id}, "millrace-reason": []string{"no such sku\uFFFD" + strings.Repeat("é", 505)},
			}}},
		})
	}
	nsqctl.run("find orders --key=o-1 --limit=1", 0, b.HTTP+" may have more; go on with --node="+b.HTTP+" --from=seq:3")
	nsqctl.json("find orders --key=o-1 --node="+b.HTTP+" --from=seq:3", 0).Expect(t, rig.Object{"matches": []rig.Object{{"body": "waiting"}}})

	// The dead letter is found when its original is gone.
	a.Post(t, "/topic/trim?topic=orders&before=newest", "").OK()
	nsqctl.run("find orders --id="+id, 0, "No stored message matches.", id+" ", "held in")

	nsqctl.run("find absent --key=k", 1, "no node has the topic absent")
	for line, text := range map[string]string{
		"orders": "at least one", "orders --key= --contains=a": "--key is empty", "orders --id=7": "16 hex", "orders/billing --key=k": "not the name",
		"orders --header=tenant": "name=value", "orders --key=k --limit=0": "--limit", "orders --key=k --from=seq:1": "--node",
	} {
		nsqctl.run("find "+line, 2, text)
	}
	stock := stockNode(t, c.Lookupds[0])
	nsqctl.run("find orders --key=none", 3, "in what was searched", stock+": this daemon does not have that route")
	nsqctl.json("find orders --key=none", 3).Expect(t, rig.Object{"complete": false, "failed": []rig.Object{{"node": stock}}})
}
