package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

// maxListing bounds a lookupd's reply. That of /nodes names every topic of every node.
const maxListing = 256 << 20

// A listing is a node in the reply of /nodes.
type listing struct {
	Host     string `json:"broadcast_address"`
	TCPPort  int    `json:"tcp_port"`
	HTTPPort int    `json:"http_port"`
	Weight   int64  `json:"weight"`
	Draining bool   `json:"draining"`
	// Stock is false for every node that a stock nsqlookupd lists.
	Stock bool `json:"stock"`
	// Member is the node's name in the gossip, if it gossips; Remote is then its gossip address.
	Member string `json:"member"`
	Remote string `json:"remote_address"`

	awaySince time.Time // zero while it is listed
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func (l *listing) away() bool { return !l.awaySince.IsZero() }

// succeeds reports whether l is old itself, or has taken its place in the gossip.
func (l *listing) succeeds(old listing) bool {
	identity, _, _ := strings.Cut(old.Member, "-")
	return l.Member != "" && old.Member != "" && (strings.HasPrefix(l.Member, identity+"-") || l.Remote == old.Remote)
}

// A survey is what one lookupd knows.
type survey struct {
	listed []listing
	// remembered has every node that it has seen in the gossip of late, listed or not.
	remembered []listing
	// absent has the HTTP addresses of the nodes that it misses, for however long.
	absent []string
	// whole is false if it is still waiting to hear from some of the nodes.
	whole bool
	// policies is nil unless it has the cluster's current ones.
	policies *policy.Set
}

// ask surveys a lookupd. It returns what it has learnt even with an error.
func ask(ctx context.Context, lookupd Node) (s survey, err error) {
	var nodes struct{ Producers []listing }
	if err := lookupd.get(ctx, "/nodes", &nodes); err != nil {
		return s, err
	}
	s.listed = nodes.Producers

	var gossip struct {
		Gossip     bool
		WaitingFor string `json:"waiting_for"`
		Absent     []struct {
			Address  string
			Replaced bool
		}
		Members []struct {
			listing
			Name, Role, State string
			Since             time.Time
		}
	}
	if err := lookupd.get(ctx, "/members", &gossip); err != nil {
		if refused, ok := errors.AsType[*Error](err); ok && refused.Status < http.StatusInternalServerError {
			s.whole = len(s.listed) > 0 // a stock nsqlookupd lacks the route
		}
		return s, err
	}
	for _, a := range gossip.Absent {
		if !a.Replaced {
			s.absent = append(s.absent, a.Address)
		}
	}
	for _, m := range gossip.Members {
		if m.Role != "nsqd" {
			continue
		}
		m.Member, m.awaySince = m.Name, m.Since
		if m.State == "alive" { // it came after the first answer, or is listed there
			m.awaySince = time.Now()
		}
		s.remembered = append(s.remembered, m.listing)
	}
	if !gossip.Gossip || len(s.remembered) == 0 { // it knows only of nodes that register with it
		s.whole = len(s.listed) > 0
		return s, nil
	}
	if s.whole = gossip.WaitingFor == ""; !s.whole {
		return s, nil
	}

	var rules struct{ Policies []policy.Policy }
	if err := lookupd.get(ctx, "/policy", &rules); err != nil {
		return s, err
	}
	s.policies = policy.NewSet(rules.Policies, nil)
	return s, nil
}

// get decodes a lookupd's answer into reply.
func (n Node) get(ctx context.Context, path string, reply any) error {
	body, err := n.call(ctx, http.MethodGet, path, nil, nil, maxListing)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("client: %s of %s: %w", path, n.URL, err)
	}
	return nil
}
