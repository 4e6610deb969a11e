package launch

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/pkg/replication"
)

// Volumes asks each node about its own copies, since gossip may be behind, and
// returns their accounts by volume. Only Millrace's nodes can answer.
func (c *Cluster) Volumes(ctx context.Context) (map[string]replication.Accounts, error) {
	volumes := map[string]replication.Accounts{}
	for _, node := range c.Nodes {
		var report replication.Report
		if err := node.get(ctx, "/volumes", &report); err != nil {
			return nil, err
		}
		for _, held := range report.Copies {
			volumes[held.Volume] = append(volumes[held.Volume], replication.Account{Address: node.Addr(HTTP), Copy: held})
		}
	}
	return volumes, nil
}

// AwaitWhole waits until every volume has all its copies in step on c.Nodes, and
// is led by its founder if it still has one. Then any one node may be lost.
func (c *Cluster) AwaitWhole(ctx context.Context) error {
	for {
		err := c.whole(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(maxPollPause):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func (c *Cluster) whole(ctx context.Context) error {
	// The last look is not cut short, so that its error says what is missing.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
	defer cancel()
	volumes, err := c.Volumes(ctx)
	for id, accounts := range volumes {
		server, doubts, _ := accounts.Server()
		atHome := server.Founder == "" || server.Founder == server.Leader
		if !accounts.Volume().Whole || doubts > 0 || !atHome || len(accounts) < replication.Copies {
			return fmt.Errorf("volume %s is not whole: %+v", id, accounts)
		}
	}
	return err
}

// lookTimeout limits one look at all nodes.
const lookTimeout = 10 * time.Second
