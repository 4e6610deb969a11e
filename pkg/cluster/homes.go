package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// foundTimeout bounds the wait for a node to found its volume.
const foundTimeout = 7 * time.Second

// foundHomes has each node that holds copies found its own volume, and lists those.
// It leaves no node out, so that daemons which ask at once get the same list.
func (m *Member) foundHomes(ctx context.Context) (policy.Homes, error) {
	ctx, cancel := context.WithTimeout(ctx, foundTimeout+time.Second) // so that a node's own cause comes first
	defer cancel()
	m.lock()
	hosts, self := m.view.Hosts(), m.view.Member()
	m.unlock()
	maps.DeleteFunc(hosts, func(_ string, p view.Profile) bool { return !holdsCopies(p) })
	members := slices.Sorted(maps.Keys(hosts))
	homes := make(policy.Homes, min(len(members), policy.MaxHomes))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(saveCalls)
	for i, member := range members[:len(homes)] {
		calls.Go(func() (err error) {
			var id []byte
			if member == self {
				id, err = m.serveFound(ctx, nil)
			} else {
				id, err = m.Call(ctx, member, serviceFound, nil)
			}
			if homes[i] = string(id); err != nil {
				return httpapi.Errorf(http.StatusServiceUnavailable, "CANNOT_REPLICATE",
					"%s has no volume to give topics a home in: %v; nothing was changed, so try again", hosts[member].Node.Place(), err)
			}
			return nil
		})
	}
	err := calls.Wait()
	slices.Sort(homes)
	return homes, err
}

func (m *Member) serveFound(ctx context.Context, _ []byte) ([]byte, error) {
	if m.opts.OwnVolume == nil {
		return nil, errors.New("this daemon keeps no volumes")
	}
	ctx, cancel := context.WithTimeout(ctx, foundTimeout)
	defer cancel()
	id, err := m.opts.OwnVolume(ctx)
	return []byte(id), err
}

// ReplaceHome gives a volume another's place in each policy that names that as a home.
// It returns once this node has saved the change. Gossip spreads it.
func (m *Member) ReplaceHome(old, next string) error {
	err := m.try(func(v *view.View, now time.Time) error {
		for _, p := range v.Policies() {
			if h := p.Homes(); slices.Contains(h.Volumes(), old) {
				if _, err := v.Write(entryOf(p.WithHomes(h.Replace(old, next))), now); err != nil {
					return fmt.Errorf("policy %s: %w", p, err)
				}
			}
		}
		return nil
	})
	m.applyPolicies()
	return errors.Join(err, m.save())
}

// countLeftovers returns how many messages this node has outside their homes, in
// the topics of a policy that gives them one.
func (m *Member) countLeftovers(e view.Entry) int64 {
	if p, _ := e.Policy(); p.ClusterScoped() && m.opts.Leftovers != nil {
		return m.opts.Leftovers(p.Topic)
	}
	return 0
}
