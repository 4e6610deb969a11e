package client_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/nsqd"
)

// A daemon is an nsqd in this process, for the examples to talk to.
type daemon struct {
	tcp, http string
	stop      func()
}

func startDaemon() daemon {
	o := nsqd.DefaultOptions()
	o.TCPAddress, o.HTTPAddress, o.BroadcastAddress = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1"
	o.DataPath = must(os.MkdirTemp("", "client-example-"))
	d := must(nsqd.New(o))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- d.Run(ctx) }()
	started := daemon{d.TCPAddr().String(), d.HTTPAddr().String(), func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		check(<-done)
		check(os.RemoveAll(o.DataPath))
	}}
	// TCP is served last, so an answer there means that the daemon is ready.
	p := started.producer()
	defer p.Stop()
	check(p.Ping())
	return started
}

// patient makes a config wait out a busy machine: go-nsq allows one second.
func patient(config *nsq.Config) *nsq.Config {
	config.DialTimeout, config.WriteTimeout = time.Minute, time.Minute
	return config
}

func (d daemon) producer() *nsq.Producer {
	p := must(nsq.NewProducer(d.tcp, patient(nsq.NewConfig())))
	p.SetLogger(nil, nsq.LogLevelError)
	return p
}

// consume connects a consumer, and returns the function that stops it.
func (d daemon) consume(topic, channel string, config *nsq.Config, h nsq.Handler) (stop func()) {
	c := must(nsq.NewConsumer(topic, channel, patient(config)))
	c.SetLogger(nil, nsq.LogLevelError)
	c.AddHandler(h)
	check(c.ConnectToNSQD(d.tcp))
	return func() { c.Stop(); <-c.StopChan }
}

// publish publishes over HTTP.
func (d daemon) publish(topic, body string) {
	resp := must(http.Post("http://"+d.http+"/pub?topic="+topic, "", strings.NewReader(body)))
	defer resp.Body.Close()
	if answer := must(io.ReadAll(resp.Body)); string(answer) != "OK" {
		check(fmt.Errorf("publish: %s", answer))
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
