package auth

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/httpapi"
)

// maxTTL keeps an absurd ttl from overflowing into the past.
const maxTTL = 10 * 365 * 24 * time.Hour

// A Grant says who a client is, and what it may do until Expires.
// It never changes, so goroutines may share it.
type Grant struct {
	Identity    string
	IdentityURL string
	Expires     time.Time

	rules []rule
}

// A rule is a token's rights, or one entry of an answer's authorizations.
type rule struct {
	publish, subscribe bool
	covers             func(topic, channel string) bool
}

// TokenGrant returns what a token allows. It does not expire: its holder must
// watch for the token's revocation.
func TokenGrant(t *httpapi.Token) *Grant {
	covers := func(topic, _ string) bool { return t.Covers(topic) }
	return &Grant{Identity: t.Name(), Expires: time.Now().Add(maxTTL), rules: []rule{{t.Publishes(), t.Consumes(), covers}}}
}

// Len returns the number of authorizations. A Grant with none allows nothing.
func (g *Grant) Len() int { return len(g.rules) }

// Expired reports whether the server must be asked again.
func (g *Grant) Expired(now time.Time) bool { return !now.Before(g.Expires) }

// CanPublish reports whether the client may publish to topic. As in NSQ, the
// authorization needs a channel pattern that matches the empty name.
func (g *Grant) CanPublish(topic string) bool {
	return slices.ContainsFunc(g.rules, func(r rule) bool { return r.publish && r.covers(topic, "") })
}

// CanSubscribe reports whether the client may consume a channel of topic.
func (g *Grant) CanSubscribe(topic, channel string) bool {
	return slices.ContainsFunc(g.rules, func(r rule) bool { return r.subscribe && r.covers(topic, channel) })
}

// An authorization is one entry of an answer. Its patterns are unanchored.
type authorization struct {
	Topic       string   `json:"topic"`
	Channels    []string `json:"channels"`
	Permissions []string `json:"permissions"`
}

func parseGrant(body []byte, now time.Time) (*Grant, error) {
	var answer struct {
		TTL            int64           `json:"ttl"`
		Identity       string          `json:"identity"`
		IdentityURL    string          `json:"identity_url"`
		Authorizations []authorization `json:"authorizations"`
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, fmt.Errorf("bad JSON: %w", err)
	}
	if answer.TTL <= 0 {
		return nil, fmt.Errorf("ttl is %d, but must be positive", answer.TTL)
	}
	ttl := time.Duration(min(answer.TTL, int64(maxTTL/time.Second))) * time.Second
	g := &Grant{Identity: answer.Identity, IdentityURL: answer.IdentityURL, Expires: now.Add(ttl)}
	for _, a := range answer.Authorizations {
		r, err := a.compile()
		if err != nil {
			return nil, err
		}
		g.rules = append(g.rules, r)
	}
	return g, nil
}

func (a authorization) compile() (r rule, err error) {
	for _, permission := range a.Permissions {
		switch permission {
		case "publish":
			r.publish = true
		case "subscribe":
			r.subscribe = true
		default:
			return rule{}, fmt.Errorf("unknown permission %.64q", permission)
		}
	}
	topics, err := regexp.Compile(a.Topic)
	if err != nil {
		return rule{}, fmt.Errorf("topic pattern: %w", err)
	}
	var channels []*regexp.Regexp
	for _, pattern := range a.Channels {
		re, err := regexp.Compile(pattern)
		if err != nil {
			return rule{}, fmt.Errorf("channel pattern: %w", err)
		}
		channels = append(channels, re)
	}
	r.covers = func(topic, channel string) bool {
		return topics.MatchString(topic) && slices.ContainsFunc(channels, func(re *regexp.Regexp) bool { return re.MatchString(channel) })
	}
	return r, nil
}
