package features

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

func TestUrgentAndOtherKeysPassAFloodAfterAKill(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	node.Put(t, "/policy?topic=jobs&channel=fair", `{"fair":true}`).OK()
	node.Put(t, "/policy?topic=jobs&channel=ordered", `{"order":"key"}`).OK()
	producer := node.Producer(t, nil)
	for range 50 {
		rig.Must(t, producer.MultiPublish("jobs?key=flood", slices.Repeat([][]byte{[]byte("x")}, 1000)))
	}
	rig.Must(t, producer.Publish("jobs?key=other", []byte("x")))
	rig.Must(t, producer.Publish("jobs?key=urgent&priority=high", []byte("x")))
	if err := producer.Publish("jobs?priority=top", []byte("x")); !strings.Contains(fmt.Sprint(err), `E_BAD_OPTION`) || !strings.Contains(fmt.Sprint(err), `"priority"`) {
		t.Errorf("an unknown priority: %v", err)
	}
	producer.Stop()
	node.Kill()
	node.Restart(t)

	if peeked := node.Get(t, "/topic/messages?topic=jobs&from=seq:50002").JSON().List("messages"); len(peeked) != 1 || peeked[0].Text("priority") != "high" {
		t.Errorf("the last message is shown as %v", peeked)
	}
	l := newLife(t, node)
	defer l.end(true)
	for _, channel := range []string{"fair", "ordered"} {
		got := make(chan string, 3)
		l.consume("jobs", channel, 1, func(m *client.Message) error {
			select {
			case got <- m.Keys[0] + " " + m.Priority.String():
			default:
			}
			return nil
		})
		rig.Until(t, "three messages arrive", func() bool { return len(got) == cap(got) })
		if got, want := []string{<-got, <-got, <-got}, []string{"urgent high", "flood normal", "other normal"}; !slices.Equal(got, want) {
			t.Errorf("%s delivered %q, want %q", channel, got, want)
		}
	}
}

func TestStatsShowTheLimitOfKeys(t *testing.T) {
	t.Parallel()
	const batches, size = 10, 10_000
	node := rig.Millrace.NSQD(t)
	node.Put(t, "/policy?topic=jobs&channel=fair", `{"fair":true}`).OK()
	for batch := range batches {
		messages := make([]string, size)
		for i := range messages {
			messages[i] = fmt.Sprintf(`{"body":"x","options":"key=%d"}`, batch*size+i)
		}
		node.Post(t, "/mpub?topic=jobs&format=json", "["+strings.Join(messages, ",")+"]").OK()
		if _, full := node.Channel(t, "jobs", "fair")["keys_full"]; full != (batch == batches-1) {
			t.Errorf("with %d keys, keys_full is %v", (batch+1)*size, full)
		}
	}
}
