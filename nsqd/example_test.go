package nsqd_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/nsqd"
)

// Run a broker inside a program, and pass a message through it with go-nsq.
func Example() {
	dir, err := os.MkdirTemp("", "nsqd")
	check(err)
	defer os.RemoveAll(dir)

	o := nsqd.DefaultOptions()
	o.DataPath = dir
	o.TCPAddress = "127.0.0.1:0"
	o.HTTPAddress = "127.0.0.1:0"
	daemon, err := nsqd.New(o)
	check(err)

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- daemon.Run(ctx) }()

	config := nsq.NewConfig()
	config.DialTimeout, config.WriteTimeout = 30*time.Second, 30*time.Second // for a busy machine

	producer, err := nsq.NewProducer(daemon.TCPAddr().String(), config)
	check(err)
	producer.SetLoggerLevel(nsq.LogLevelError)
	check(producer.Publish("greetings", []byte("hello")))
	producer.Stop()

	consumer, err := nsq.NewConsumer("greetings", "printer", config)
	check(err)
	consumer.SetLoggerLevel(nsq.LogLevelError)
	bodies := make(chan string, 1)
	consumer.AddHandler(nsq.HandlerFunc(func(m *nsq.Message) error {
		bodies <- string(m.Body)
		return nil
	}))
	check(consumer.ConnectToNSQD(daemon.TCPAddr().String()))
	fmt.Println(<-bodies)
	consumer.Stop()
	<-consumer.StopChan

	stop()
	check(<-stopped)
	// Output: hello
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
