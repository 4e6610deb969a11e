package features

import (
	"errors"
	"testing"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

func TestCancelAcrossACluster(t *testing.T) {
	t.Parallel()
	cluster := clusterScoped(t, "shared")
	pool, nodes := newPool(t, cluster), cluster.Nodes
	cancel := func(topic string, c client.Cancellation, want int) {
		t.Helper()
		total := 0
		rig.Eventually(t, func() error { // on a starved machine a lead may be on its way
			n, err := pool.Cancel(t.Context(), topic, c)
			total += n
			return err
		})
		if total != want {
			t.Errorf("%+v took %d messages of %s, want %d", c, total, topic, want)
		}
	}
	for _, node := range nodes {
		for _, topic := range []string{"own", "shared"} {
			node.Create(t, topic, "c")
			node.Post(t, "/pub?key=k&topic="+topic, "secret").OK()
		}
		node.Post(t, "/pub?key=j&topic=shared", "reminder").OK()
	}
	cancel("own", client.Cancellation{Key: "k"}, 3)
	cancel("shared", client.Cancellation{Key: "k"}, 3)
	for i, node := range nodes { // at least two are doors
		node.Post(t, "/topic/cancel?topic=shared&key=j", "").JSON().Expect(t, rig.Object{"cancelled": 3 * (1 - min(i, 1))})
		node.Post(t, "/pub?key=e&topic=shared", "private").OK()
		node.Post(t, "/topic/cancel?topic=shared&key=e&erase=true", "").JSON().Expect(t, rig.Object{"cancelled": 1})
	}

	// A consumer whose message is cancelled under it goes on, whatever it answers.
	answers := []func(*nsq.Message){(*nsq.Message).Finish, func(m *nsq.Message) { m.Touch(); m.RequeueWithoutBackoff(0) }, (*nsq.Message).Finish}
	got := make(chan *nsq.Message, len(answers))
	consumer := rig.NewConsumer(t, "shared", "c", nil, func(m *nsq.Message) error {
		m.DisableAutoResponse()
		got <- m
		return nil
	})
	rig.Must(t, consumer.ConnectToNSQD(nodes[0].TCP))
	for _, answer := range answers {
		nodes[1].Post(t, "/pub?topic=shared", "job").OK()
		rig.Until(t, "the job arrives", func() bool { return len(got) > 0 })
		m := <-got
		if string(m.Body) != "job" || m.Attempts != 1 {
			t.Fatalf("got %q, attempt %d", m.Body, m.Attempts)
		}
		cancel("shared", client.Cancellation{ID: string(m.ID[:])}, 1)
		answer(m)
	}

	if _, err := pool.Cancel(t.Context(), "none", client.Cancellation{Key: "k"}); err == nil {
		t.Error("a topic that no node has was no error")
	}
	nodes[0].Post(t, "/pub?key=k&topic=own", "late").OK()
	nodes[2].Kill()
	if n, err := pool.Cancel(t.Context(), "own", client.Cancellation{Key: "k"}); n != 1 || !errors.Is(err, client.ErrIncomplete) {
		t.Errorf("with a node just killed: %d, %v", n, err)
	}
	cluster.Lookupds[0].AwaitNodes(t, nodes[:2]...)
	if _, err := pool.Cancel(t.Context(), "own", client.Cancellation{Key: "k"}); !errors.Is(err, client.ErrIncomplete) {
		t.Errorf("with a node that is no longer listed: %v", err)
	}
}
