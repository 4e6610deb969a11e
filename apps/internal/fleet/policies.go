package fleet

import (
	"context"
	"net/http"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

// policyTimeout is the least time that a policy write is given: a daemon waits
// five seconds for its slowest peer before it answers.
const policyTimeout = 15 * time.Second

// Policies is what one Millrace daemon knows.
type Policies struct {
	Policies  []policy.Policy         `json:"policies"`            // the cluster's
	Local     []policy.Policy         `json:"local"`               // from its own config file
	Effective map[string]policy.Value `json:"effective,omitempty"` // for an exact target
}

// Policies returns every policy for the zero target, and else those that match
// it, with the effective values.
func (c *Client) Policies(ctx context.Context, addr string, t Target) (Policies, error) {
	return get[Policies](ctx, c, addr, "/policy", t.query())
}

// A Receipt says which nodes saved a policy.
type Receipt struct {
	Policy   *policy.Policy `json:"policy"` // nil after a delete
	Saved    []string       `json:"saved"`
	Unsaved  []Unsaved      `json:"unsaved"`
	Warnings []string       `json:"warnings"`
	// Leftovers counts the messages that drain outside the homes which the policy gives.
	Leftovers int64 `json:"leftovers,omitempty"`
}

// Unsaved is a node that did not save a policy.
type Unsaved struct {
	Node   string `json:"node"`
	Reason string `json:"reason"` // lost, failed, stock or not_gossiping
	Detail string `json:"detail"`
}

// A PolicyWrite is a way to change a policy.
type PolicyWrite string

// The ways to change a policy, which are HTTP's methods.
const (
	ReplacePolicy PolicyWrite = http.MethodPut
	MergePolicy   PolicyWrite = http.MethodPatch // a null field is removed
	DeletePolicy  PolicyWrite = http.MethodDelete
)

// WritePolicy changes the policy with the given patterns, through any one
// member, for all that gossip with it. The fields are a JSON object.
func (c *Client) WritePolicy(ctx context.Context, addr string, how PolicyWrite, patterns Target, fields []byte) (Receipt, error) {
	r := request{method: string(how), path: "/policy", query: patterns.query(), body: fields}
	return fetch[Receipt](ctx, c.WithTimeout(max(c.timeout, policyTimeout)), addr, r)
}
