// Package embedding_test holds the code that docs/embedding.md shows.
package embedding_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/lookupd"
	"github.com/millrace/millrace/nsqd"
)

// serve runs a daemon until the test ends, and then waits for it to stop.
func serve(t *testing.T, run func(context.Context) error) {
	stopped := make(chan error)
	go func() { stopped <- run(t.Context()) }()
	t.Cleanup(func() { check(t, <-stopped) })
}

func startLookupd(t *testing.T) *lookupd.Daemon {
	o := lookupd.DefaultOptions()
	o.TCPAddress, o.HTTPAddress, o.BroadcastAddress = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1"
	daemon, err := lookupd.New(o)
	check(t, err)
	serve(t, daemon.Run)
	return daemon
}

func startNSQD(t *testing.T, lookupds ...string) *nsqd.Daemon {
	o := nsqd.DefaultOptions()
	o.TCPAddress, o.HTTPAddress, o.BroadcastAddress = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1"
	o.DataPath, o.LookupdAddresses = t.TempDir(), lookupds
	daemon, err := nsqd.New(o)
	check(t, err)
	serve(t, daemon.Run)
	return daemon
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOrderArrives(t *testing.T) {
	lookup := startLookupd(t)
	node := startNSQD(t, lookup.TCPAddr().String())
	config := nsq.NewConfig()
	config.LookupdPollInterval = 50 * time.Millisecond // the node registers in the background
	config.DialTimeout, config.WriteTimeout = 30*time.Second, 30*time.Second

	producer, err := nsq.NewProducer(node.TCPAddr().String(), config)
	check(t, err)
	defer producer.Stop()
	check(t, producer.Publish("orders", []byte("one tea")))

	consumer, err := nsq.NewConsumer("orders", "billing", config)
	check(t, err)
	defer consumer.Stop()
	bodies := make(chan string, 1)
	consumer.AddHandler(nsq.HandlerFunc(func(m *nsq.Message) error {
		bodies <- string(m.Body)
		return nil
	}))
	check(t, consumer.ConnectToNSQLookupd(lookup.HTTPAddr().String()))
	if got := <-bodies; got != "one tea" {
		t.Errorf("got %q", got)
	}
}

func TestManualShowsThisCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		check(t, err)
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	source := read("embedding_test.go")
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../../docs/embedding.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("the page has no code")
	}
	for _, block := range blocks {
		if !strings.Contains(source, block[1]) {
			t.Errorf("the page has code that this file lacks:\n%s", block[1])
		}
	}
}
