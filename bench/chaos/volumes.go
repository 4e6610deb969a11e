//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
)

// This file has the faults that move volumes, and the count of what they hold.

// awaitWhole waits until the promise covers the loss of any one node.
func (t *trial) awaitWhole(ctx context.Context) error {
	if !t.variant.replicated {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.patience)
	defer cancel()
	return t.members.AwaitWhole(ctx)
}

// wipe destroys a node with its data, and starts a new one in its place. If
// harsh, that is killed as it starts, and again as it gets its copies.
func (t *trial) wipe(ctx context.Context, s step) error {
	node, end, gone := t.nodes[s.node], t.lapse(s.node, 0), t.recorder.Depart(s.node)
	if err := errors.Join(node.alive(), node.Wipe()); err != nil {
		return err
	}
	end()
	gone()
	ctxtime.Sleep(ctx, s.hold)
	if err := t.restart(ctx, node); err != nil || !s.harsh {
		return err
	}
	ctxtime.Sleep(ctx, s.calm/2)
	return t.kill(ctx, step{node: s.node, calm: s.calm, harsh: true})
}

// freezeLeader suspends a node until others serve every volume, so that it
// wakes as a deposed leader. If harsh, a successor is then frozen in its turn.
func (t *trial) freezeLeader(ctx context.Context, s step) error {
	defer t.lapse(s.node, t.grace)()
	node := t.nodes[s.node]
	if err := node.Freeze(); err != nil {
		return err
	}
	others := launch.Cluster{Nodes: slices.Delete(slices.Clone(t.members.Nodes), s.node, s.node+1)}
	err := await(ctx, t.patience, func() error {
		_, err := servers(ctx, &others)
		return err
	})
	ctxtime.Sleep(ctx, s.hold/2)
	if err := errors.Join(err, node.Thaw()); err != nil || !s.harsh {
		return err
	}
	return t.freezeLeader(ctx, step{node: (s.node + 1) % len(t.nodes), hold: s.hold})
}

// drainNode has a node hand over what it holds and exit, and starts it again
// with an empty disk. If harsh, it is killed midway.
func (t *trial) drainNode(ctx context.Context, s step) error {
	node, gone := t.nodes[s.node], t.recorder.Depart(s.node)
	const request = "/drain?handover=true"
	if err := node.post(ctx, request); err != nil {
		return err
	}
	if s.harsh {
		ctxtime.Sleep(ctx, s.hold/8)
		end := t.lapse(s.node, 0)
		node.Kill()
		end()
		if err := t.restart(ctx, node); err != nil {
			return err
		}
		_ = node.post(ctx, request) // in case the first had ended; if not, the node may be exiting
	}
	waiting, cancel := context.WithTimeout(ctx, t.patience+3*t.maxDelay)
	defer cancel()
	if err := node.Wait(waiting); err != nil {
		status, _ := node.call(ctx, "GET", "/drain", "")
		return fmt.Errorf("%w: %.1000s", err, status)
	}
	gone()
	if err := node.Wipe(); err != nil {
		return err
	}
	return t.restart(ctx, node)
}

// A tenure is one node's serving of a volume.
type tenure struct {
	address string
	term    uint64
}

// servers returns who serves each volume, and fails unless just one node of c does.
func servers(ctx context.Context, c *launch.Cluster) (map[string]tenure, error) {
	volumes, err := c.Volumes(ctx)
	tenures := map[string]tenure{}
	for id, accounts := range volumes {
		serving := 0
		for _, a := range accounts {
			if a.Serving {
				serving++
				tenures[id] = tenure{a.Address, a.Term}
			}
		}
		if serving != 1 {
			return nil, fmt.Errorf("%d nodes serve volume %s: %+v", serving, id, accounts)
		}
	}
	return tenures, err
}

// count records the sum over all nodes of the depth of the hoard's channel. The
// nodes are asked in turn, so it takes a look during which no volume moves.
func (t *trial) count(ctx context.Context) error {
	return await(ctx, t.patience, func() error {
		before, err := servers(ctx, t.members)
		if err != nil {
			return err
		}
		c := history.Count{Topic: hoard.topic, Asked: t.recorder.Now()}
		for _, node := range t.nodes {
			var stats struct {
				Topics []struct {
					Depth    int // until a node that has just started learns of the channel
					Channels []struct{ Depth int }
				}
			}
			if err := node.get(ctx, "/stats?format=json&include_mem=false&topic="+hoard.topic, &stats); err != nil {
				return err
			}
			for _, topic := range stats.Topics {
				c.Depth += topic.Depth
				for _, channel := range topic.Channels {
					c.Depth += channel.Depth
				}
			}
		}
		c.Answered = t.recorder.Now()
		if after, err := servers(ctx, t.members); err != nil || !maps.Equal(before, after) {
			return errors.Join(errors.New("the volumes keep moving"), err)
		}
		t.recorder.Count(c)
		return nil
	})
}
