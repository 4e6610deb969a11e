package migrate

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/nsqd/datadir"
)

func TestAStockClusterIsReplacedOneProcessAtATime(t *testing.T) {
	t.Parallel()
	c := rig.Stock.Cluster(t, 2, 3, "--mem-queue-size=100", "--max-bytes-per-file=16384")
	lookupds, nodes := c.Lookupds, c.Nodes
	var waiting, paused []string
	for _, node := range nodes {
		node.Create(t, "orders", "busy", "idle")
		node.Create(t, "held", "later")
		node.Post(t, "/topic/pause?topic=held", "").OK()
		waiting = append(waiting, backlog(t, node, "orders", 1000)...)
		paused = append(paused, backlog(t, node, "held", 200)...)
	}
	busy := rig.NewConsumer(t, "orders", "busy", nil, nil)
	rig.Must(t, busy.ConnectToNSQLookupds([]string{lookupds[0].HTTP, lookupds[1].HTTP}))
	l := startLoad(t, "orders", nodes)

	// Stock nsqd can lose what it is passing on as it stops, so it is stopped
	// idle, as docs/migration.md advises. Millrace is given no such care.
	upgrade := func(node *rig.Daemon) {
		l.spare(node, func() {
			busy.Await(t, slices.Concat(waiting, l.bodies())...)
			node.AwaitTopic(t, "orders", rig.Object{"depth": 0})
			node.Stop(t)
			node.Replace(t, rig.Millrace)
		})
		l.advance(t)
	}
	replaceLookupd := func(lookupd *rig.Daemon) {
		lookupd.Stop(t)
		lookupd.Replace(t, rig.Millrace)
		l.advance(t)
	}
	l.advance(t)
	upgrade(nodes[0])
	replaceLookupd(lookupds[0])
	upgrade(nodes[1])
	upgrade(nodes[2])
	replaceLookupd(lookupds[1])

	nodes[1].Stop(t)
	exported, err := datadir.Export(t.Context(), nodes[1].DataPath, datadir.ExportOptions{})
	if err != nil || len(exported.Warnings) > 0 {
		t.Fatalf("export: %+v, %v", exported, err)
	}
	nodes[1].Replace(t, rig.Stock)
	l.advance(t)
	l.stop()

	for _, lookupd := range lookupds {
		lookupd.AwaitProducers(t, "orders", nodes...)
	}
	for _, node := range nodes {
		node.AwaitTopic(t, "held", rig.Object{"paused": true, "depth": 200})
		node.Post(t, "/topic/unpause?topic=held", "").OK()
	}
	all := slices.Concat(waiting, l.bodies())
	busy.Await(t, all...)
	lookupds[0].Discover(t, "orders", "idle", nil).Await(t, all...)
	lookupds[1].Discover(t, "held", "later", nil).Await(t, paused...)
}

func TestStockRefusesADirectoryThatMillraceHasUsed(t *testing.T) {
	rig.Stock.Path(t, "nsqd") // skips without NSQ_REF
	rig.EachKit(t, func(t *testing.T, first rig.Kit) {
		node := first.NSQD(t)
		node.Publish(t, "orders", "a")
		node.Stop(t)
		node.Replace(t, rig.Millrace)
		node.Stop(t)

		expectRefusal(t, rig.Stock, node.DataPath, "nsqd.dat", "nsqd")
		node.Restart(t)
		rig.ExpectSame(t, node.Subscribe(t, "orders", "billing", 1).Drain(1), []string{"a"})
	})
}

func TestNSQsFilesAreTakenOverAtFirstStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, content := range map[string]string{
		"nsqd.dat":                        `{"topics":[{"name":"orders","channels":[{"name":"a"},{"name":"b"}]}]}`,
		"orders:b.diskqueue.meta.dat":     "1\n0,0\n0,32\n",
		"orders:b.diskqueue.000000.dat":   rig.Sized("\x00\x00\x00\x00\x00\x00\x00\x07" + "\x00\x03" + "0123456789abcdef" + "hi"),
		"orders.diskqueue.000000.dat.bad": "",
	} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	// Neither a limit nor a policy may keep the message from its channel.
	config := rig.File(t, "nsqd.toml", "[[policy]]\ntopic = \"orders\"\nchannel = \"*\"\nbind = [\"other\"]\n")
	node := rig.Millrace.NSQD(t, "--data-path="+dir, "--max-channels=1", "--config="+config)
	node.AwaitLog(t, "orders.diskqueue.000000.dat.bad")
	node.AwaitChannel(t, "orders", "a", rig.Object{"depth": 0})
	if m := node.Subscribe(t, "orders", "b", 1).Message(); m.Body != "hi" || m.Attempts != 4 || m.Time.UnixNano() != 7 {
		t.Errorf("got %+v", m)
	}
}
