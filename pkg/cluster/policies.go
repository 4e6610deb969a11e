package cluster

import (
	"context"
	"encoding/json"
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
		return httpapi.JSON(w, reply)
	}
	key, err := policyKey(r)
	if err != nil {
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
	// Merged into a stale policy, a PATCH would spread its other fields as new.
	if r.Method == http.MethodPatch && (!m.isSettled() || !m.awaitLatest(r.Context())) {
		return httpapi.Errorf(http.StatusServiceUnavailable, "NOT_SYNCED",
			"this daemon is waiting for its cluster, so it may not know the policy to change; try again, or PUT all of it")
	}
	var e view.Entry
	if err := m.try(func(v *view.View, now time.Time) (err error) {
		if e, err = revise(v, r.Method, key, body, m.opts.LocalPolicies); err == nil {
			err = m.checkReplicasLocked(e)
		}
		if err == nil {
			e, err = v.Write(e, now)
		}
		return err
	}); err != nil {
		return err
	}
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

// revise returns the unstamped entry that a write asks for.
func revise(v *view.View, method string, key policy.Policy, body []byte, local []policy.Policy) (view.Entry, error) {
	e := view.PolicyEntry(key.Topic, key.Channel)
	var next policy.Policy
	var err error
	switch method {
	case http.MethodDelete:
		return e, nil
	case http.MethodPatch:
		if p, ok := v.Policy(key.Topic, key.Channel); ok {
			key = p
		}
		next, err = key.Merge(body)
	default:
		next, err = policy.Parse(key.Topic, key.Channel, body)
	}
	if err != nil {
		return e, badPolicy(err)
	}
	rules := v.Policies()
	others := slices.DeleteFunc(slices.Clone(rules), func(p policy.Policy) bool { return p.Topic == key.Topic && p.Channel == key.Channel })
	err = policy.NewSet(append(others, next), local).CheckLoops()
	if err != nil && next.Fields["forward_to"] == nil && policy.NewSet(rules, local).CheckLoops() != nil {
		err = nil // a loop that concurrent writes have already made blocks no other change
	}
	e.Deleted, e.Value = false, strings.ToValidUTF8(string(encode(next.Fields)), "\ufffd")
	return e, badPolicy(err)
}
