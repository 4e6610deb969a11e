package client_test

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/client"
)

func ExampleOptions_Topic() {
	options := client.Options{
		Keys:    []string{"eu.paid"},
		Dedup:   "o-1842",
		Headers: map[string][]string{"tenant": {"Smith & Sons"}},
	}
	fmt.Println(options.Topic("orders")) // for producer.Publish
	// Output: orders?dedup=o-1842&h.tenant=Smith+%26+Sons&key=eu.paid
}

func ExampleHandlerFunc() {
	nsqd := startDaemon()
	defer nsqd.stop()

	producer := nsqd.producer()
	defer producer.Stop()
	options := client.Options{Keys: []string{"eu.paid"}, Headers: map[string][]string{"tenant": {"acme"}}}
	check(producer.Publish(options.Topic("orders"), []byte("one kettle")))

	config := nsq.NewConfig()
	client.EnableMetadata(config)
	seen := make(chan string)
	stop := nsqd.consume("orders", "billing", config, client.HandlerFunc(func(m *client.Message) error {
		seen <- fmt.Sprintf("%d %v %s: %s", m.Seq, m.Keys, m.Header("tenant"), m.Body)
		return nil
	}))
	defer stop()
	fmt.Println(<-seen)
	// Output: 1 [eu.paid] acme: one kettle
}

func ExampleNode_Request() {
	nsqd := startDaemon()
	defer nsqd.stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	node := client.Node{URL: nsqd.http}

	// The responder needs no metadata: the node knows the return address.
	stop := nsqd.consume("shout", "workers", nsq.NewConfig(), nsq.HandlerFunc(func(m *nsq.Message) error {
		return node.Reply(ctx, "shout", "workers", m, bytes.ToUpper(m.Body))
	}))
	defer stop()

	answer, err := node.Request(ctx, "shout", client.Options{}, []byte("hello"))
	fmt.Println(string(answer), err)
	// Output: HELLO <nil>
}

// A requester that cannot wait names a topic for the answer.
func ExampleNode_Reply() {
	nsqd := startDaemon()
	defer nsqd.stop()
	node := client.Node{URL: nsqd.http}

	producer := nsqd.producer()
	defer producer.Stop()
	check(producer.Publish(client.Options{ReplyTo: "answers", Corr: "q-7"}.Topic("shout"), []byte("hello")))

	stopResponder := nsqd.consume("shout", "workers", nsq.NewConfig(), nsq.HandlerFunc(func(m *nsq.Message) error {
		return node.Reply(context.Background(), "shout", "workers", m, bytes.ToUpper(m.Body))
	}))
	defer stopResponder()

	config := nsq.NewConfig()
	client.EnableMetadata(config)
	seen := make(chan string)
	stopRequester := nsqd.consume("answers", "requester", config, client.HandlerFunc(func(m *client.Message) error {
		seen <- m.Header("millrace-corr") + " " + string(m.Body)
		return nil
	}))
	defer stopRequester()
	fmt.Println(<-seen)
	// Output: q-7 HELLO
}

func ExampleNode_Finish() {
	nsqd := startDaemon()
	defer nsqd.stop()
	nsqd.publish("orders", "one kettle")

	node := client.Node{URL: nsqd.http}
	seen := make(chan string)
	stop := nsqd.consume("orders", "billing", nsq.NewConfig(), nsq.HandlerFunc(func(m *nsq.Message) error {
		// Do the work here, in a way that m.ID makes safe to repeat.
		if err := node.Finish(context.Background(), "orders", "billing", m); err != nil {
			return err
		}
		seen <- string(m.Body) + " will not come again"
		return nil
	}))
	defer stop()
	fmt.Println(<-seen)
	// Output: one kettle will not come again
}

func ExamplePool() {
	nsqd := startDaemon()
	defer nsqd.stop()
	ctx := context.Background()

	// An nsqd answers lookups too.
	pool := must(client.NewPool(ctx, client.PoolConfig{
		Lookupds: []string{nsqd.http},
		NSQ:      patient(nsq.NewConfig()),
		Timeout:  time.Minute,
	}))
	defer pool.Close()
	check(pool.Publish(ctx, "orders", client.Options{}, []byte("to any node")))
	check(pool.PublishByKey(ctx, "orders", client.Options{Keys: []string{"customer-42"}}, []byte("to this key's node")))

	seen := make(chan string)
	stop := nsqd.consume("orders", "billing", nsq.NewConfig(), nsq.HandlerFunc(func(m *nsq.Message) error {
		node, err := pool.Source(ctx, m)
		if err == nil {
			err = node.Finish(ctx, "orders", "billing", m)
		}
		seen <- fmt.Sprintf("%s: %v", m.Body, err)
		return err
	}))
	defer stop()
	fmt.Println(<-seen)
	fmt.Println(<-seen)
	// Output:
	// to any node: <nil>
	// to this key's node: <nil>
}

// A reminder is published with a key, and cancelled by it.
func ExampleNode_Cancel() {
	nsqd := startDaemon()
	defer nsqd.stop()
	producer := nsqd.producer()
	defer producer.Stop()

	topic := client.Options{Keys: []string{"order-1842"}}.Topic("reminders")
	check(producer.DeferredPublish(topic, time.Hour, []byte("please pay")))

	node := client.Node{URL: nsqd.http}
	fmt.Println(node.Cancel(context.Background(), "reminders", client.Cancellation{Key: "order-1842"}))
	// Output: 1 <nil>
}
