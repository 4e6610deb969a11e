package client_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/client"
)

func TestRefusalSparesOtherCallersUnderAnyUserAgent(t *testing.T) {
	nsqd := startDaemon()
	defer nsqd.stop()
	config := patient(nsq.NewConfig())
	config.UserAgent = "billing/7"
	pool := must(client.NewPool(t.Context(), client.PoolConfig{Lookupds: []string{nsqd.http}, NSQ: config, Timeout: time.Minute}))
	defer pool.Close()

	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			err := pool.Publish(t.Context(), "t", client.Options{Mandatory: true}, []byte("refused"))
			if refused, _ := errors.AsType[nsq.ErrProtocol](err); !strings.HasPrefix(refused.Reason, "E_NO_ROUTE") {
				t.Errorf("got %v, want E_NO_ROUTE", err)
			}
			if err := pool.Publish(t.Context(), "t", client.Options{}, []byte("taken")); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}
