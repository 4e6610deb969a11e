package action

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// MaxIDs bounds the dead letters that one request names.
const MaxIDs = 1000

// A Verb is a kind of action.
type Verb string

// The verbs.
const (
	Create        Verb = "create"
	Delete        Verb = "delete"
	Tombstone     Verb = "tombstone" // hides one node's topic from consumers, and deletes it there
	Pause         Verb = "pause"
	Unpause       Verb = "unpause"
	Empty         Verb = "empty"
	Trim          Verb = "trim"
	Seek          Verb = "seek"
	Redrive       Verb = "redrive"
	Discard       Verb = "discard"
	Cancel        Verb = "cancel"
	Erase         Verb = "erase"
	SetPolicy     Verb = "set_policy"
	DeletePolicy  Verb = "delete_policy"
	ApplyPolicies Verb = "apply_policies"
)

// OnPolicy reports whether the verb acts on a policy, whose names may be globs.
func (v Verb) OnPolicy() bool { return v == SetPolicy || v == DeletePolicy || v == ApplyPolicies }

func (v Verb) deletes() bool { return v == Delete || v == Tombstone }

// destroys reports whether the verb can lose messages at once.
func (v Verb) destroys() bool {
	return v.deletes() || v == Empty || v == Trim || v == Seek || v == Discard || v == Cancel || v == Erase
}

// Fields are a policy's, or a change to them, in which null removes one.
type Fields = map[string]json.RawMessage

// A Request is what an operator asks for.
type Request struct {
	Verb    Verb   `json:"action"`
	Topic   string `json:"topic"`
	Channel string `json:"channel,omitempty"`
	Node    string `json:"node,omitempty"` // empty for the whole cluster

	// Position is where a seek goes to, or a trim ends. A plan has it as an absolute one.
	Position string `json:"position,omitempty"`
	// Force lets a trim drop unfinished messages.
	Force bool `json:"force,omitempty"`

	// Limit, for each node, and IDs choose dead letters. Without them it is all.
	Limit int      `json:"limit,omitempty"`
	IDs   []string `json:"ids,omitempty"`

	// Key or ID chooses what to cancel or erase.
	Key string `json:"key,omitempty"`
	ID  string `json:"id,omitempty"`

	// Fields are merged into a policy, or with Replace become all of it.
	Fields  Fields `json:"fields,omitempty"`
	Replace bool   `json:"replace,omitempty"`
	// Exists, unless nil, says whether the operator takes that policy to exist.
	Exists *bool `json:"exists,omitempty"`

	// Policies are to become the cluster's. With Prune, it keeps no others.
	Policies []policy.Policy `json:"-"`
	Prune    bool            `json:"-"`

	// Arrivals gives up the messages that arrive before the action runs, where it can't spare them.
	Arrivals bool `json:"arrivals,omitempty"`
	// AsNSQ keeps to what NSQ's nsqadmin does: a pause is for the nodes that are there now,
	// and where there are lookupds a new topic is only a name.
	AsNSQ bool `json:"-"`
}

// Target returns the request's topic or channel.
func (r Request) Target() fleet.Target { return fleet.Target{Topic: r.Topic, Channel: r.Channel} }

// refusef returns a refusal like a daemon's, so that callers treat the two alike.
func refusef(status int, code, format string, args ...any) error {
	return &fleet.Error{Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func invalidf(code, format string, args ...any) error {
	return refusef(http.StatusBadRequest, code, format, args...)
}

// check refuses what no cluster could do, and fixes a relative position.
func (r *Request) check() error {
	switch {
	case procedureOf(r.Verb).look == nil:
		return invalidf("INVALID_ACTION", "%.40q is not an action", r.Verb)
	case r.Verb.OnPolicy() && r.Node != "":
		return invalidf("INVALID_BODY", "a policy is for the whole cluster, not for one node")
	case r.Verb == ApplyPolicies:
		return nil // its edits are checked one by one
	case r.Verb.OnPolicy():
		return badPolicy(policy.Policy{Topic: r.Topic, Channel: r.Channel}.Validate())
	case !protocol.ValidName(r.Topic): // stock lookupds take * for all topics
		return invalidf("INVALID_TOPIC", `"topic" is %.80q: want %s`, r.Topic, protocol.NameRule)
	case r.Channel != "" && !protocol.ValidName(r.Channel):
		return invalidf("INVALID_CHANNEL", `"channel" is %.80q: want %s`, r.Channel, protocol.NameRule)
	case r.Verb == Cancel || r.Verb == Erase:
		return r.checkCancel()
	case r.Channel == "" && (r.Verb == Seek || r.Verb == Redrive || r.Verb == Discard):
		return invalidf("INVALID_CHANNEL", "%s needs a channel", r.Verb)
	case r.Channel != "" && (r.Verb == Trim || r.Verb == Tombstone):
		return invalidf("INVALID_CHANNEL", "%s is for a whole topic", r.Verb)
	case r.Verb == Tombstone && r.Node == "":
		return invalidf("INVALID_BODY", "a tombstone needs a node")
	case len(r.IDs) > MaxIDs || r.Limit < 0:
		return invalidf("INVALID_BODY", "name at most %d dead letters, and give no negative limit", MaxIDs)
	}
	for _, id := range r.IDs {
		if _, ok := protocol.ParseID([]byte(id)); !ok {
			return invalidf("INVALID_BODY", "%.40q is not a message id", id)
		}
	}
	if r.Verb != Seek && r.Verb != Trim {
		r.Position = ""
		return nil
	}
	p, err := ParsePosition(r.Position)
	if err != nil {
		return invalidf("INVALID_POSITION", `"position" is %.80q: %v`, r.Position, err)
	}
	r.Position = p.String()
	return nil
}

// ParsePosition reads a position as people give it: a time or an id may lack its
// kind. It fixes a relative time, so that every node gets the same one.
func ParsePosition(text string) (policy.Position, error) {
	text = strings.TrimSpace(text)
	p, err := policy.ParsePosition(text)
	for _, kind := range []string{"time:", "id:"} {
		if bare, bad := policy.ParsePosition(kind + text); bad == nil {
			p, err = bare, nil
		}
	}
	if p.Kind == policy.Ago {
		p = policy.Position{Kind: policy.AtTime, Time: time.Now().Add(-p.Ago).UTC()}
	}
	return p, err
}
