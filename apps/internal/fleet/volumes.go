package fleet

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/millrace/millrace/pkg/replication"
)

// Volumes returns what a Millrace daemon knows of the replicated volumes.
func (c *Client) Volumes(ctx context.Context, addr string) (replication.Report, error) {
	return get[replication.Report](ctx, c, addr, "/volumes", nil)
}

// Leaderless returns the nodes that have a copy of a volume which no node leads. Its
// messages are in no node's figures, and no request reaches them.
func (c *Client) Leaderless(ctx context.Context, nodes []Node) (failures Failures) {
	reports := Each(ctx, nodes, func(ctx context.Context, n Node) (replication.Report, error) { return c.Volumes(ctx, n.Address) }).OK()
	var led replication.Coverage
	for _, r := range reports {
		for _, v := range r.Value.Volumes {
			if v.Leader != "" {
				led.Covered = append(led.Covered, v.ID)
			}
		}
	}
	for _, r := range reports {
		var held replication.Coverage
		for _, own := range r.Value.Copies {
			if !own.Serving && own.Applied > 0 { // one that is being founded has no messages
				held.Elsewhere = append(held.Elsewhere, own.Volume)
			}
		}
		if err := held.Check([]replication.Coverage{led}); err != nil {
			failures = append(failures, Failure{r.Node, err})
		}
	}
	return failures
}

// RecoverVolume makes a node's copy of a volume, the last that is left, into a new volume.
func (c *Client) RecoverVolume(ctx context.Context, addr, volume string) (replication.Recovery, error) {
	return fetch[replication.Recovery](ctx, c, addr, post("/volume/recover", url.Values{"volume": {volume}}))
}

// Forget tells a node that another, named by its identity or address, is gone for good.
func (c *Client) Forget(ctx context.Context, addr, node string) error {
	_, err := c.do(ctx, addr, post("/volume/forget", url.Values{"node": {node}}))
	return err
}

// SumVolumes adds up what the nodes say of their own copies, which is fresher
// than gossip. The result is sorted by id.
func SumVolumes(reports Results[replication.Report]) []replication.Volume {
	accounts := map[string]replication.Accounts{}
	gossiped := map[string]replication.Volume{}
	for _, r := range reports.OK() {
		for _, c := range r.Value.Copies {
			accounts[c.Volume] = append(accounts[c.Volume], replication.Account{Address: r.Node.Name, Exact: true, Copy: c})
		}
		for _, v := range r.Value.Volumes {
			gossiped[v.ID] = v
		}
	}
	volumes := []replication.Volume{}
	for _, id := range slices.Sorted(maps.Keys(gossiped)) {
		v := gossiped[id]
		v.Whole = false // if none of its members answers
		if len(accounts[id]) > 0 {
			v = accounts[id].Volume()
		}
		volumes = append(volumes, v)
	}
	return volumes
}
