package tools

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestTailFinishesExactlyWhatItPrints(t *testing.T) {
	t.Parallel()
	node, topic := sharedNode(t), rig.Name(t)
	node.Create(t, topic, "c")
	node.Publish(t, topic, "1", "2", "3", "4", "5", "6")
	r := run(t, rig.Millrace, "", "nsq_tail", "--nsqd-tcp-address", node.TCP, "--topic", topic, "--channel=c", "-n=3")
	equal(t, expect(t, r, 0).Stdout, "1\n2\n3\n")
	node.AwaitChannel(t, topic, "c", rig.Object{"depth": 3, "in_flight_count": 0, "requeue_count": 0})
}

func TestTailPrintsAMuchRetriedMessage(t *testing.T) {
	t.Parallel()
	node, topic := sharedNode(t), rig.Name(t)
	node.Publish(t, topic, "tired")
	c := node.Subscribe(t, topic, "c", 1)
	for range 5 {
		c.Req(c.Message(), 0)
	}
	m := c.Message()
	c.Send("RDY 0")
	c.Req(m, 0)
	r := run(t, rig.Millrace, "", "nsq_tail", "--nsqd-tcp-address", node.TCP, "--topic", topic, "--channel=c", "-n=1")
	equal(t, expect(t, r, 0).Stdout, "tired\n")
}

func TestTailFollowsTopics(t *testing.T) {
	t.Parallel()
	node, a, b := sharedNode(t), rig.Name(t), rig.Name(t)
	node.Publish(t, a, "one")
	node.Publish(t, b, "two")
	node.AwaitProducers(t, a, node)
	node.AwaitProducers(t, b, node)
	p := start(t, rig.Millrace, "nsq_tail", "--lookupd-http-address", node.HTTP, "--topic", a, "--topic", b, "--print-topic")
	await(t, p.stdout, a+" | one\n")
	await(t, p.stdout, b+" | two\n")
	node.Topic(t, a).List("channels")[0].Expect(t, rig.Object{"clients": []rig.Object{{"user_agent": "nsq_tail/1.3.0 go-nsq/1.1.0"}}})
	p.stop(t)
	node.AwaitTopic(t, a, rig.Object{"channels": rig.Set{}})
}

func TestToNSQPublishesToEveryNode(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		a, b, topic := sharedNode(t), rig.Millrace.NSQD(t), rig.Name(t)
		expect(t, run(t, kit, "x,,y\nz,", "to_nsq", "--topic", topic, "--delimiter=,", "--nsqd-tcp-address", a.TCP, "--nsqd-tcp-address", b.TCP), 0)
		for _, node := range []*rig.Daemon{a, b} {
			node.AwaitTopic(t, topic, rig.Object{"message_count": 2})
			equal(t, strings.Join(node.Subscribe(t, topic, "c", 1).Drain(2), "|"), "x|y\nz")
		}
	})
}

func TestToNSQ(t *testing.T) {
	t.Parallel()
	node, topic := sharedNode(t), rig.Name(t)
	args := []string{"--nsqd-tcp-address", node.TCP, "--topic", topic + "?key=k"}

	began := time.Now()
	expect(t, run(t, rig.Millrace, "a\nb\nunended", "to_nsq", append(args, "--rate=10")...), 0)
	if took := time.Since(began); took < 200*time.Millisecond {
		t.Errorf("three records at ten a second took %v", took)
	}
	expect(t, run(t, rig.Millrace, "a\n", "to_nsq", "--nsqd-tcp-address", node.TCP, "--topic", topic+"?nonsense=1"), 1, "record 1", "E_BAD_OPTION")

	// A signal ends it while it waits for input, and half a record is not published.
	p := start(t, rig.Millrace, "to_nsq", args...)
	_, err := io.WriteString(p.stdin, "c\nhalf")
	rig.Must(t, err)
	node.AwaitTopic(t, topic, rig.Object{"message_count": 4})
	p.stop(t)
	node.Get(t, "/topic/messages?topic="+topic).JSON().Expect(t, rig.Object{"messages": []rig.Object{
		{"body": "a", "keys": []string{"k"}}, {"body": "b"}, {"body": "unended"}, {"body": "c"},
	}})
}

func TestStatSumsNodes(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		c := rig.StartCluster(t, 1, 2, "--mem-queue-size=2")
		for _, node := range c.Nodes {
			node.Create(t, "orders", "c")
			node.Publish(t, "orders", rig.Bodies(4)...)
		}
		c.Nodes[0].Subscribe(t, "orders", "c", 1).Message()
		c.Nodes[1].AwaitChannel(t, "orders", "c", rig.Object{"depth": 4})
		c.Lookupds[0].AwaitProducers(t, "orders", c.Nodes...)

		args := []string{"--lookupd-http-address", c.Lookupds[0].HTTP, "--topic=orders", "--count=1", "--interval=1s"}
		equal(t, expect(t, run(t, kit, "", "nsq_stat", append(args, "--channel=c")...), 0).Stdout, ""+
			"------rate------+----------------depth----------------+--------------metadata---------------\n"+
			"ingress  egress |   total     mem    disk inflt   def |     req     t-o         msgs clients\n"+
			"      0       0 |       7       4       3     1     0 |       0       0            8       1\n")
		expect(t, run(t, kit, "", "nsq_stat", append(args, "--channel=missing")...), 1)
	})
}
