package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nsqio/go-nsq"
)

const (
	// maxListing bounds a reply of /nodes, which names every topic of every node.
	maxListing = 256 << 20
	// maxWeight is the most that nsqd's --weight takes.
	maxWeight = 1_000_000
)

// A listing is a node in the reply of /nodes.
type listing struct {
	Host     string `json:"broadcast_address"`
	TCPPort  int    `json:"tcp_port"`
	HTTPPort int    `json:"http_port"`
	Weight   int64  `json:"weight"`
	Draining bool   `json:"draining"`
	// Stock is false for every node that a stock nsqlookupd lists.
	Stock bool `json:"stock"`
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// watch keeps the members up to date until ctx ends.
func (p *Pool) watch(ctx context.Context) {
	tick := time.NewTicker(p.config.Refresh)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			if err := p.refresh(ctx); err != nil && ctx.Err() == nil {
				p.config.Logger.Warn("keeping the nodes that are known", "error", err)
			}
		}
	}
}

// refresh takes the members from every lookupd that answers. If none lists a
// node, as after they have all restarted, the members stay as they are.
func (p *Pool) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	lists, errs := make([][]listing, len(p.config.Lookupds)), make([]error, len(p.config.Lookupds))
	var wg sync.WaitGroup
	for i, lookupd := range p.config.Lookupds {
		wg.Go(func() { lists[i], errs[i] = p.list(ctx, lookupd) })
	}
	wg.Wait()

	listed := make(map[string]listing)
	for _, l := range slices.Concat(lists...) {
		address := hostPort(l.Host, l.TCPPort)
		// A stock nsqlookupd knows less, and gives no weight.
		if other, ok := listed[address]; !ok || other.Weight == 0 || l.Draining {
			listed[address] = l
		}
	}
	if len(listed) == 0 {
		return errors.Join(append([]error{ErrNoNodes}, errs...)...)
	}
	p.replace(listed)
	return nil
}

func (p *Pool) list(ctx context.Context, lookupd string) ([]listing, error) {
	body, err := Node{URL: lookupd, HTTPClient: p.config.HTTPClient}.call(ctx, http.MethodGet, "/nodes", nil, nil, maxListing)
	if err != nil {
		return nil, err
	}
	var reply struct{ Producers []listing }
	if err := json.Unmarshal(body, &reply); err != nil {
		return nil, fmt.Errorf("client: /nodes of %s: %w", lookupd, err)
	}
	return reply.Producers, nil
}

// replace makes the members those that are listed. One that stays keeps its link.
func (p *Pool) replace(listed map[string]listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := make(map[string]*member, len(p.members))
	for _, m := range p.members {
		if _, stays := listed[m.address]; stays {
			known[m.address] = m
		} else if m.link != nil {
			m.link.fail(nsq.ErrNotConnected)
		}
	}
	p.members = nil
	for _, address := range slices.Sorted(maps.Keys(listed)) {
		m := known[address]
		if m == nil {
			m = &member{address: address}
		}
		m.listing = listed[address]
		m.Weight = min(max(m.Weight, 1), maxWeight)
		p.members = append(p.members, m)
	}
}

// Source returns the node that delivered m, on which to call [Node.Finish] or
// [Node.Reply]. The consumer must know the node by its broadcast address, as it
// does if it asked a lookupd.
func (p *Pool) Source(ctx context.Context, m *nsq.Message) (Node, error) {
	if n, ok := p.node(m.NSQDAddress); ok {
		return n, nil
	}
	if err := p.refresh(ctx); err != nil { // the consumer may have heard of it first
		return Node{}, err
	}
	if n, ok := p.node(m.NSQDAddress); ok {
		return n, nil
	}
	return Node{}, fmt.Errorf("client: no lookupd lists a node at %q", m.NSQDAddress)
}

func (p *Pool) node(address string) (Node, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.members, func(m *member) bool { return m.address == address })
	if i < 0 {
		return Node{}, false
	}
	m := p.members[i]
	n := Node{URL: "http://" + hostPort(m.Host, m.HTTPPort), Token: p.config.Token, HTTPClient: p.config.HTTPClient}
	if p.config.HTTPSPort != 0 {
		n.URL = "https://" + hostPort(m.Host, p.config.HTTPSPort)
	}
	return n, true
}
