package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/launch"
)

const pollInterval = 50 * time.Millisecond

// direct ignores any proxy that the environment names.
var direct = &http.Client{Transport: &http.Transport{}}

// listed returns the sorted TCP addresses of the nodes that /lookup or /nodes lists.
func listed(ctx context.Context, url string) ([]string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := direct.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var reply struct {
		Producers []struct {
			Host string `json:"broadcast_address"`
			Port int    `json:"tcp_port"`
		} `json:"producers"`
	}
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		return nil, fmt.Errorf("GET %s: %s: %w", url, resp.Status, err)
	}
	var addrs []string
	for _, p := range reply.Producers {
		addrs = append(addrs, net.JoinHostPort(p.Host, strconv.Itoa(p.Port)))
	}
	slices.Sort(addrs)
	return addrs, nil
}

// awaitListed waits until each lookupd answers target with exactly these nodes,
// and prints its answer.
func (c *cluster) awaitListed(ctx context.Context, target string, nodes []member) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var want []string
	for _, node := range nodes {
		want = append(want, node.Addr(launch.TCP))
	}
	slices.Sort(want)

	for _, lookupd := range c.lookupds {
		for {
			got, err := listed(ctx, lookupd.url()+target)
			if err != nil {
				return fmt.Errorf("waiting for %s to list %v: %w", lookupd.name, want, err)
			}
			if slices.Equal(got, want) {
				fmt.Printf("  %-13s %s lists %s\n", lookupd.name, target, strings.Join(got, ", "))
				break
			}
			time.Sleep(pollInterval)
		}
	}
	return nil
}
