package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// policyKey returns the empty policy that a request's patterns name.
func policyKey(r *httpapi.Request) (policy.Policy, error) {
	topic, err := r.Required("topic")
	if err != nil {
		return policy.Policy{}, err
	}
	key := policy.Policy{Topic: topic, Channel: r.Query.Get("channel"), Fields: map[string]json.RawMessage{}}
	if r.Query.Has("channel") && key.Channel == "" {
		return key, r.Invalid("channel", "is empty; leave it out for a topic's policy")
	}
	return key, badPolicy(key.Validate())
}

func badPolicy(err error) error {
	if err == nil {
		return nil
	}
	return httpapi.Errorf(http.StatusBadRequest, "INVALID_POLICY", "%v", err)
}

func (m *Member) getPolicy(w http.ResponseWriter, r *httpapi.Request) error {
	m.lock()
	rules := m.view.Policies()
	m.unlock()
	reply := struct {
		Policies  []policy.Policy         `json:"policies"`
		Local     []policy.Policy         `json:"local"`
		Effective map[string]policy.Value `json:"effective,omitempty"`
	}{Policies: rules, Local: append([]policy.Policy{}, m.opts.LocalPolicies...)}
	if !r.Query.Has("topic") && !r.Query.Has("channel") {
		hidden := func(p policy.Policy) bool { return !r.Token.Covers(p.Topic) }
		reply.Policies, reply.Local = slices.DeleteFunc(reply.Policies, hidden), slices.DeleteFunc(reply.Local, hidden)
		return httpapi.JSON(w, reply)
	}
	key, err := policyKey(r)
	if err = cmp.Or(err, r.Token.Confine(key.Topic)); err != nil {
		return err
	}
	other := func(p policy.Policy) bool { return p.Topic != key.Topic || p.Channel != key.Channel }
	if !strings.Contains(key.Topic+key.Channel, "*") {
		dead := isDeadTopic(key.Topic, slices.Concat(rules, reply.Local))
		reply.Effective = policy.NewSet(rules, m.opts.LocalPolicies).Explain(key.Topic, key.Channel, dead)
		other = func(p policy.Policy) bool {
			return (p.Channel == "") != (key.Channel == "") || !policy.Match(p.Topic, key.Topic) || !policy.Match(p.Channel, key.Channel)
		}
	}
	reply.Policies, reply.Local = slices.DeleteFunc(reply.Policies, other), slices.DeleteFunc(reply.Local, other)
	return httpapi.JSON(w, reply)
}

// isDeadTopic tells by its name whether a topic is for dead letters. Only the
// nodes that hold it know whether any have come.
func isDeadTopic(topic string, rules []policy.Policy) bool {
	return strings.HasSuffix(strings.TrimSuffix(topic, protocol.EphemeralSuffix), ".dead") ||
		slices.ContainsFunc(rules, func(p policy.Policy) bool {
			var named string
			return json.Unmarshal(p.Fields["dead_topic"], &named) == nil && named == topic
		})
}

// writePolicy serves PUT, PATCH and DELETE.
func (m *Member) writePolicy(w http.ResponseWriter, r *httpapi.Request) error {
	key, err := policyKey(r)
	if err != nil {
		return err
	}
	body, err := r.ReadBody(policy.MaxSize, "BODY_TOO_BIG")
	if err != nil {
		return err
	}
	write := policyWrite{method: r.Method, key: key, body: body, token: r.Token}
	if write.needsLatest() && (!m.isSettled() || !m.awaitLatest(r.Context())) {
		return httpapi.Errorf(http.StatusServiceUnavailable, "NOT_SYNCED",
			"this daemon is waiting for its cluster, so it may not know the policy to change; try again, or PUT all of it if it has no scope")
	}
	e, changes, err := m.commitPolicy(write)
	if errors.Is(err, policy.ErrNoHomes) {
		if write.homes, err = m.foundHomes(r.Context()); err == nil {
			e, changes, err = m.commitPolicy(write)
		}
	}
	if err != nil {
		return err
	}
	m.log.Info("HTTP: policy written", "method", r.Method, "policy", key.String(), "changes", changes.String(), "remote", r.RemoteAddr, "token", r.Caller)
	// The write stands even if its caller has gone.
	out := m.spreadPolicy(context.WithoutCancel(r.Context()), e)
	if p, ok := e.Policy(); ok {
		out.Policy, out.Warnings = &p, append(out.Warnings, p.Warnings()...)
	}
	if len(out.Saved) == 0 {
		if i := slices.IndexFunc(out.Unsaved, func(u unsaved) bool { return u.Reason == "failed" }); i >= 0 {
			return httpapi.Errorf(http.StatusInternalServerError, "NOT_SAVED",
				"the change was accepted but is on no node's disk yet: %s: %s", out.Unsaved[i].Node, out.Unsaved[i].Detail)
		}
		out.Warnings = append(out.Warnings, "no nsqd has saved this change; it is lost if every lookupd stops before one joins")
	}
	return httpapi.JSON(w, out)
}

// A policyWrite is one PUT, PATCH or DELETE.
type policyWrite struct {
	method string
	key    policy.Policy
	body   []byte
	homes  policy.Homes // for topics that have none yet
	token  *httpapi.Token
}

// confine refuses a write that would newly move messages to a topic outside its token's.
func (w policyWrite) confine(old, next policy.Policy) error {
	for _, target := range next.Targets() {
		if err := w.token.Confine(target); err != nil && !slices.Contains(old.Targets(), target) {
			return err
		}
	}
	return nil
}

// needsLatest reports whether the write builds on the policies in force. Merged into
// a stale policy, a PATCH would spread its other fields as new; and a scope that is
// set a second time would move its topics.
func (w policyWrite) needsLatest() bool {
	p, _ := w.key.Merge(w.body) // revise reports a bad one
	return w.method == http.MethodPatch || w.method == http.MethodPut && p.ClusterScoped()
}

// commitPolicy makes a write in this member's view, and returns the entry and what it changes.
func (m *Member) commitPolicy(w policyWrite) (e view.Entry, changes policy.Changes, err error) {
	err = m.try(func(v *view.View, now time.Time) error {
		old, _ := v.Policy(w.key.Topic, w.key.Channel)
		next, err := w.revise(old, v.Policies(), m.opts.LocalPolicies)
		if err != nil {
			return badPolicy(err)
		}
		if err := w.confine(old, next); err != nil {
			return err
		}
		next, unsettled := policy.SettleHomes(v.Policies(), next, w.homes)
		if unsettled != nil && !errors.Is(unsettled, policy.ErrNoHomes) {
			return badPolicy(unsettled)
		}
		if err := cmp.Or(m.checkReplicasLocked(old, next), unsettled); err != nil {
			return err
		}
		if e = entryOf(next); w.method == http.MethodDelete {
			e = view.PolicyEntry(next.Topic, next.Channel)
		}
		changes = old.ChangesTo(next)
		e, err = v.Write(e, now)
		return err
	})
	return e, changes, err
}

// revise returns the policy that is to replace old. After a DELETE it has no fields.
func (w policyWrite) revise(old policy.Policy, rules, local []policy.Policy) (policy.Policy, error) {
	base := w.key
	switch w.method {
	case http.MethodDelete:
		return base, nil
	case http.MethodPatch:
		base.Fields = old.Fields
	}
	next, err := base.Merge(w.body)
	if err = cmp.Or(old.CheckHomesKept(w.body), err); err != nil {
		return next, err
	}
	others := slices.DeleteFunc(slices.Clone(rules), func(p policy.Policy) bool { return p.Topic == next.Topic && p.Channel == next.Channel })
	err = policy.NewSet(append(others, next), local).CheckLoops()
	if err != nil && next.Fields["forward_to"] == nil && policy.NewSet(rules, local).CheckLoops() != nil {
		err = nil // a loop that concurrent writes have already made blocks no other change
	}
	return next, err
}

// entryOf returns the unstamped entry that sets a policy.
func entryOf(p policy.Policy) view.Entry {
	e := view.PolicyEntry(p.Topic, p.Channel)
	e.Deleted, e.Value = false, strings.ToValidUTF8(string(encode(p.Fields)), "\ufffd")
	return e
}

// A compiled is the policies in force, as of one digest of them.
type compiled struct {
	set       *policy.Set
	policySum uint64
}

// policySetLocked returns the policies in force. It compiles them only after a change.
func (m *Member) policySetLocked() *policy.Set {
	if sum := m.view.PolicySum(); m.compiled.set == nil || m.compiled.policySum != sum {
		m.compiled = compiled{policy.NewSet(m.view.Policies(), m.opts.LocalPolicies), sum}
	}
	return m.compiled.set
}
