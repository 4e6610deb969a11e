package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/launch"
)

// maxReply bounds an HTTP reply; the largest is /stats with 10,000 topics.
const maxReply = 256 << 20

// An nsqd is a running Millrace or stock NSQ.
type nsqd struct {
	*launch.Daemon
	trial *trial
	http  *http.Client
}

// startNSQD starts the trial's nsqd on its directory.
func (t *trial) startNSQD(c launch.Config) (*nsqd, error) {
	c.Path = t.programs[t.who]
	c.Args = append([]string{"--data-path=" + t.dir}, c.Args...)
	if t.who == relaxed {
		c.Args = append(c.Args, "--sync-every=2500")
	}
	ctx, cancel := context.WithTimeout(t.ctx, startTimeout)
	defer cancel()
	daemon, err := launch.Start(ctx, c)
	if err != nil {
		return nil, err
	}
	t.log = daemon.Log
	return t.adoptNSQD(daemon), nil
}

func (t *trial) adoptNSQD(daemon *launch.Daemon) *nsqd {
	t.adopt(daemon.Kill)
	n := &nsqd{Daemon: daemon, trial: t, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: declaredAtOnce}}}
	t.cleanup(n.http.CloseIdleConnections)
	return n
}

func (n *nsqd) pids() []int { return []int{n.PID()} }

// call makes an HTTP request and returns the body of its 200 reply.
func (n *nsqd) call(method, path, payload string) ([]byte, error) {
	request, err := http.NewRequestWithContext(n.trial.ctx, method, "http://"+n.Addr(launch.HTTP)+path, strings.NewReader(payload))
	if err != nil {
		return nil, err
	}
	response, err := n.http.Do(request)
	if err != nil {
		return nil, err
	}
	return readReply(response, method+" "+path)
}

func readReply(response *http.Response, request string) ([]byte, error) {
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %.200s", request, response.Status, reply)
	}
	return reply, err
}

func (n *nsqd) declare(topic string, channels ...string) error {
	if _, err := n.call("POST", "/topic/create?topic="+topic, ""); err != nil {
		return err
	}
	for _, channel := range channels {
		if _, err := n.call("POST", "/channel/create?topic="+topic+"&channel="+channel, ""); err != nil {
			return err
		}
	}
	return nil
}

func (n *nsqd) backlog() (sum backlog, err error) {
	reply, err := n.call("GET", "/stats?format=json&include_clients=false&include_mem=false", "")
	if err != nil {
		return sum, err
	}
	var stats struct {
		Topics []struct {
			Channels []struct {
				Depth    int `json:"depth"`
				InFlight int `json:"in_flight_count"`
				Deferred int `json:"deferred_count"`
			} `json:"channels"`
		} `json:"topics"`
	}
	if err := json.Unmarshal(reply, &stats); err != nil {
		return sum, fmt.Errorf("decode /stats: %w", err)
	}
	for _, topic := range stats.Topics {
		for _, c := range topic.Channels {
			sum.add(backlog{c.Depth, c.InFlight, c.Deferred})
		}
	}
	return sum, nil
}

// crash kills the daemon and starts it again. It returns the seconds from the
// new start until the daemon reports that it holds want.
func (n *nsqd) crash(want backlog) (float64, error) {
	n.Kill()
	n.http.CloseIdleConnections()
	began := time.Now()
	if err := n.Restart(n.trial.ctx); err != nil {
		return 0, err
	}
	err := n.trial.await(n, want)
	return time.Since(began).Seconds(), err
}
