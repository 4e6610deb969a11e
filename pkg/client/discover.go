package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// hurriedRefresh is how often the lookupds are asked while a publish is stuck.
const hurriedRefresh = time.Second

// watch keeps the members up to date until ctx ends.
func (p *Pool) watch(ctx context.Context) {
	usual, hurried := time.Tick(p.config.Refresh), time.Tick(hurriedRefresh)
	for {
		select {
		case <-ctx.Done():
			return
		case <-usual:
		case <-hurried:
			if !p.stuck.Swap(false) {
				continue
			}
		}
		if err := p.refresh(ctx); err != nil && ctx.Err() == nil {
			p.config.Logger.Warn("keeping the nodes that are known", "error", err)
		}
	}
}

// refresh learns from every lookupd that answers. If none lists a node, as
// after they have all restarted, the pool stays as it is.
func (p *Pool) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	surveys, errs := make([]survey, len(p.config.Lookupds)), make([]error, len(p.config.Lookupds))
	var wg sync.WaitGroup
	for i, lookupd := range p.config.Lookupds {
		wg.Go(func() { surveys[i], errs[i] = ask(ctx, Node{URL: lookupd, HTTPClient: p.config.HTTPClient}) })
	}
	wg.Wait()
	if !slices.ContainsFunc(surveys, func(s survey) bool { return len(s.listed) > 0 }) {
		return errors.Join(append([]error{ErrNoNodes}, errs...)...)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	var policies []*policy.Set
	p.absent = nil
	for _, s := range surveys {
		p.absent = append(p.absent, s.absent...)
		p.knowsAll = p.knowsAll || s.whole
		if s.policies != nil {
			policies = append(policies, s.policies)
		}
	}
	if len(policies) > 0 {
		p.policies = policies
	}
	p.replaceLocked(roster(surveys, p.members, time.Now(), p.config.ForgetAfter))
	return nil
}

// roster returns the nodes by address: those that are listed, and those that
// are away but are expected back.
func roster(surveys []survey, known []*member, now time.Time, forgetAfter time.Duration) map[string]listing {
	listed, missing := make(map[string]listing), make(map[string]listing)
	for _, s := range surveys {
		for _, l := range s.listed {
			address := hostPort(l.Host, l.TCPPort)
			// A stock nsqlookupd knows less, and gives no weight.
			if other, ok := listed[address]; !ok || other.Weight == 0 || l.Draining {
				listed[address] = l
			}
		}
		for _, l := range s.remembered {
			if address := hostPort(l.Host, l.TCPPort); !l.awaySince.Before(missing[address].awaySince) {
				missing[address] = l
			}
		}
	}
	for _, m := range known { // a lookupd may be stock, or may have restarted
		if _, ok := missing[m.address]; !ok {
			l := m.listing
			if !l.away() {
				l.awaySince = now
			}
			missing[m.address] = l
		}
	}
	live := slices.Collect(maps.Values(listed))
	maps.DeleteFunc(missing, func(_ string, old listing) bool {
		return old.Draining || now.Sub(old.awaySince) >= forgetAfter ||
			slices.ContainsFunc(live, func(l listing) bool { return l.succeeds(old) })
	})
	maps.Copy(missing, listed)
	return missing
}

// replaceLocked makes the members those given. One that stays keeps its links.
func (p *Pool) replaceLocked(nodes map[string]listing) {
	known := make(map[string]*member, len(p.members))
	for _, m := range p.members {
		if _, stays := nodes[m.address]; stays {
			known[m.address] = m
		} else {
			m.hangUp(nsq.ErrNotConnected)
		}
	}
	p.members = nil
	for _, address := range slices.Sorted(maps.Keys(nodes)) {
		m := known[address]
		if m == nil {
			m = &member{address: address}
		}
		m.listing = nodes[address]
		m.Weight = min(max(m.Weight, 1), protocol.MaxWeight)
		p.members = append(p.members, m)
	}
}

// hasHome reports whether a topic has the scope "cluster": whether every lookupd
// that last gave its policies said so.
func (p *Pool) hasHome(topic string) bool {
	p.mu.Lock()
	policies := p.policies
	p.mu.Unlock()
	return len(policies) > 0 && !slices.ContainsFunc(policies, func(s *policy.Set) bool { return s.Home(topic).Volume == "" })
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
	i := slices.IndexFunc(p.members, func(m *member) bool { return m.address == address && !m.away() })
	if i < 0 {
		return Node{}, false
	}
	return p.nodeOf(p.members[i]), true
}

func (p *Pool) nodeOf(m *member) Node {
	n := Node{URL: "http://" + hostPort(m.Host, m.HTTPPort), Token: p.config.Token, HTTPClient: p.config.HTTPClient}
	if p.config.HTTPSPort != 0 {
		n.URL = "https://" + hostPort(m.Host, p.config.HTTPSPort)
	}
	return n
}
