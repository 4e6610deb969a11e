package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// maxChannelsBytes bounds a lookupd's list of one topic's channels.
const maxChannelsBytes = 4 << 20

func newClient(connectTimeout time.Duration) *http.Client {
	return &http.Client{
		Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Channels returns, sorted, the non-ephemeral channels that a topic new to
// this node should get. It waits up to RequestTimeout for V1 lookupds.
//
// Before the first sync, settled is false and the saved names are left out,
// since the cluster may have deleted them meanwhile.
func (r *Registry) Channels(topic string) (names []string, settled bool) {
	if settled = r.settled(); settled {
		names = r.member.Channels(topic)
	}
	r.mu.Lock()
	links := r.links
	if !r.started {
		links = nil
	}
	r.mu.Unlock()
	answers := make([][]string, len(links))
	var wg sync.WaitGroup
	for i, l := range links {
		wg.Go(func() {
			var err error
			if answers[i], err = r.ask(l, topic); err != nil && r.ctx.Err() == nil {
				r.opts.Logger.Warn("LOOKUPD: cannot ask for a new topic's channels", "lookupd", l.address, "topic", topic, "err", err)
			}
		})
	}
	wg.Wait()
	names = slices.DeleteFunc(append(names, slices.Concat(answers...)...), func(name string) bool {
		return !protocol.ValidName(name) || protocol.IsEphemeral(name)
	})
	slices.Sort(names)
	return slices.Compact(names), settled
}

// ask returns the channels that one lookupd knows for a topic.
func (r *Registry) ask(l *link, topic string) ([]string, error) {
	ctx, cancel := context.WithTimeout(r.ctx, r.opts.RequestTimeout)
	defer cancel()
	address, err := l.caughtUp(ctx)
	if address == "" || r.gossipsWith(address) {
		return nil, err
	}
	u := url.URL{Scheme: "http", Host: address, Path: "/channels", RawQuery: url.Values{"topic": {topic}}.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/vnd.nsq; version=1.0")
	resp, err := r.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", address, resp.Status)
	}
	var reply struct {
		Channels []string `json:"channels"`
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxChannelsBytes)).Decode(&reply); err != nil {
		return nil, fmt.Errorf("reply of %s: %w", address, err)
	}
	return reply.Channels, nil
}

// gossipsWith reports whether the lookupd with an HTTP address is a member of
// this node's cluster. Such a one can only repeat the view here, and may be
// behind on what this node has just deleted.
func (r *Registry) gossipsWith(address string) bool {
	return r.settled() && r.member.HasLookupd(address)
}

// caughtUp waits until the lookupd knows of this node's deletions, lest it
// bring them back. It returns its HTTP address, or none if it is away.
func (l *link) caughtUp(ctx context.Context) (string, error) {
	l.r.mu.Lock()
	defer l.r.mu.Unlock()
	for due := l.paid + l.owed; !l.tried || l.http != "" && l.paid < due; {
		progress := l.progress
		l.r.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		l.r.mu.Lock()
		if err := ctx.Err(); err != nil {
			return "", err
		}
	}
	return l.http, nil
}
