package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/policy"
)

// A scope is a set of things that a token may do.
type scope uint8

const (
	scopePublish scope = 1 << iota
	scopeConsume
	scopeAdmin
)

var scopes = map[string]scope{"publish": scopePublish, "consume": scopeConsume, "admin": scopeAdmin}

// String names a single scope.
func (s scope) String() string {
	for name, one := range scopes {
		if s == one {
			return name
		}
	}
	return ""
}

// A Token is one line of a token file, without its secret. It never changes.
// A nil Token stands for a caller who has none, and so has no name and no limit.
type Token struct {
	name   string
	scopes scope
	topics []string // globs, sorted; nil means every topic

	valid  context.Context // done once a reload has removed or changed the line
	revoke context.CancelFunc
}

// Name returns the name under which the token's actions are logged.
func (t *Token) Name() string {
	if t == nil {
		return ""
	}
	return t.name
}

// Publishes reports whether the token's scopes let it publish.
func (t *Token) Publishes() bool { return t.has(scopePublish) }

// Consumes reports whether the token's scopes let it consume.
func (t *Token) Consumes() bool { return t.has(scopeConsume) }

func (t *Token) has(s scope) bool { return t.scopes&(s|scopeAdmin) != 0 }

// Limited reports whether the token is for some topics only.
func (t *Token) Limited() bool { return t != nil && t.topics != nil }

// Covers reports whether the token reaches a topic. Given a glob, it reports
// whether the token reaches every topic that could match.
func (t *Token) Covers(topic string) bool {
	return !t.Limited() || topic != "" && slices.ContainsFunc(t.topics, func(glob string) bool { return policy.Match(glob, topic) })
}

// Confine is [Token.Covers] with an [*Error] for no. An empty topic stands for
// the whole daemon.
func (t *Token) Confine(topic string) error {
	if t.Covers(topic) {
		return nil
	}
	limit := "token " + t.name + " is limited to the topics " + strings.Join(t.topics, ", ")
	if topic == "" {
		return forbidden(limit + ", and this request is not for one topic")
	}
	return Errorf(http.StatusForbidden, "FORBIDDEN", "%s, which leaves out %.80q", limit, topic)
}

// OnRevoked runs f in its own goroutine once a reload has removed the token or
// changed its line, or at once if one already has. Stop calls that off.
func (t *Token) OnRevoked(f func()) (stop func() bool) { return context.AfterFunc(t.valid, f) }

// rights describes all that the token's line says, apart from its secret.
func (t *Token) rights() string {
	return fmt.Sprintf("%s %d %s", t.name, t.scopes, t.topics)
}
