package launch

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// maxPollPause is the longest pause between two looks at a daemon's list.
const maxPollPause = 50 * time.Millisecond

// direct uses no proxy, and keeps none of a daemon's descriptors open.
var direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// get decodes the daemon's answer to target into reply. A 404 leaves reply as it is.
func (d *Daemon) get(ctx context.Context, target string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+d.Addr(HTTP)+target, nil)
	if err != nil {
		return err
	}
	resp, err := direct.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return nil
	} else if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", req.URL, resp.Status)
	}
	if err := json.NewDecoder(resp.Body).Decode(reply); err != nil {
		return fmt.Errorf("GET %s: %w", req.URL, err)
	}
	return nil
}

// Listed returns the sorted TCP addresses of the nodes in the daemon's answer
// to target, which is /nodes or a /lookup. An unknown topic has none.
func (d *Daemon) Listed(ctx context.Context, target string) ([]string, error) {
	var reply struct {
		Producers []struct {
			Host string `json:"broadcast_address"`
			Port int    `json:"tcp_port"`
		}
	}
	if err := d.get(ctx, target, &reply); err != nil {
		return nil, err
	}
	var addrs []string
	for _, p := range reply.Producers {
		addrs = append(addrs, net.JoinHostPort(p.Host, strconv.Itoa(p.Port)))
	}
	slices.Sort(addrs)
	return addrs, nil
}

// AwaitListed waits until [Daemon.Listed] gives exactly these nodes. It fails
// at the first request that does.
func (d *Daemon) AwaitListed(ctx context.Context, target string, nodes []*Daemon) error {
	var want, last []string
	for _, node := range nodes {
		want = append(want, node.Addr(TCP))
	}
	slices.Sort(want)
	for pause := time.Millisecond; ; pause = min(2*pause, maxPollPause) {
		got, err := d.Listed(ctx, target)
		if err != nil {
			return fmt.Errorf("%s of %s last listed %q, want %q: %w", target, d.Name(), last, want, err)
		}
		if last = got; slices.Equal(got, want) {
			return nil
		}
		time.Sleep(pause)
	}
}
