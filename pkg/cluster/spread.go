package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	// saveTimeout bounds the wait for members to save a policy. One that is
	// slower is reported as unsaved, and gets the policy by gossip.
	saveTimeout = 5 * time.Second
	// saveCalls bounds the members that are asked to save at one time.
	saveCalls = 64
)

// A receipt is the answer to a policy write.
type receipt struct {
	Policy   *policy.Policy `json:"policy"` // null after DELETE
	Saved    []string       `json:"saved"`
	Unsaved  []unsaved      `json:"unsaved"`
	Warnings []string       `json:"warnings"`
	// Leftovers counts the messages on those nodes that drain outside the homes which the policy gives.
	Leftovers int64 `json:"leftovers,omitempty"`
}

type unsaved struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	Detail string `json:"detail"`
}

// spreadPolicy has every live member apply and save an entry, and says which nodes did.
func (m *Member) spreadPolicy(ctx context.Context, e view.Entry) receipt {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	m.lock()
	req := encode(saveRequest{e, m.lineage})
	m.unlock()
	members := m.Members()
	replies, errs := make([][]byte, len(members)), make([]error, len(members))
	var calls errgroup.Group
	calls.SetLimit(saveCalls)
	for i, p := range members {
		calls.Go(func() error {
			if p.Self {
				replies[i], errs[i] = m.serveSave(ctx, req)
			} else if p.State == Alive || p.State == Syncing {
				replies[i], errs[i] = m.Call(ctx, p.Name, serviceSave, req)
			}
			return nil
		})
	}
	_ = calls.Wait() // the errors are in errs

	out := receipt{Saved: []string{}, Unsaved: []unsaved{}, Warnings: []string{}}
	reported := map[string]bool{}
	for i, p := range members {
		node := p.HTTPAddress()
		switch {
		case p.Role != NSQD || p.State == Left:
			continue
		case p.State == Lost:
			out.Unsaved = append(out.Unsaved, unsaved{node, "lost", "it gets the change when it is back"})
		case errs[i] != nil:
			out.Unsaved = append(out.Unsaved, unsaved{node, "failed", errs[i].Error()})
		default:
			var reply saveReply
			_ = json.Unmarshal(replies[i], &reply) // it may be empty
			out.Saved, out.Leftovers = append(out.Saved, node), out.Leftovers+reply.Leftovers
		}
		reported[node] = true
	}
	m.lock()
	defer m.unlock()
	for _, n := range m.view.V1Nodes() {
		switch node := n.HTTPAddress(); {
		case reported[node]:
		case n.MillraceVersion == "":
			out.Unsaved = append(out.Unsaved, unsaved{node, "stock", "stock NSQ has no policies"})
		default:
			out.Unsaved = append(out.Unsaved, unsaved{node, "not_gossiping", "it registers over V1 only; give it --join"})
		}
	}
	// A node that has just restarted is two members for a few seconds.
	out.Unsaved = slices.DeleteFunc(out.Unsaved, func(u unsaved) bool { return slices.Contains(out.Saved, u.Node) })
	slices.Sort(out.Saved)
	return out
}
