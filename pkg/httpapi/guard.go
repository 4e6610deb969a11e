package httpapi

import (
	"errors"
	"net/http"
	"strings"
)

// GuardOptions configure a [Guard]. The zero value is the safe default.
type GuardOptions struct {
	// TokenFile names a file with one token a line: a name, a comma-separated
	// list of the scopes publish, consume and admin, the token itself, and
	// perhaps topics= and the comma-separated globs that it is limited to.
	// Blank lines and lines that start with # are skipped.
	TokenFile string

	// Open lets any peer use the routes that are otherwise for local callers
	// only, unless there are tokens or Secrets. It also lets other sites'
	// pages use NSQ's own routes, unless there are tokens.
	Open bool

	// ServesPages means that browsers are the daemon's usual callers, and that
	// a proxy may log them in by cookie. Other sites' pages are then refused
	// whatever else is set. AllowedHosts are the public names of its own pages,
	// each with or without a port.
	ServesPages  bool
	AllowedHosts []string

	// Secrets, if set, means that the daemon has TCP AUTH. It reports whether
	// a secret allows something. An error, which means that nobody could say,
	// is answered with 503, unless it is an [*Error].
	Secrets func(r *http.Request, q SecretQuery) (allowed bool, err error)

	// GossipKey means that the daemon's gossip is encrypted. Its peers trust
	// it, so [PolicyAdmin] routes then always need an admin token.
	GossipKey bool

	// TLSRequired means that TCP clients must use TLS. Routes that may show
	// bodies then refuse plain HTTP, and point to HTTPSPort.
	TLSRequired bool
	HTTPSPort   int
}

// A SecretQuery asks whether an AUTH secret may publish to Topic or, if
// Subscribe is set, subscribe to its Channel.
type SecretQuery struct {
	Secret    string
	Topic     string
	Channel   string
	Subscribe bool
}

// A Guard applies the rules of [Access]. It is safe for concurrent use.
type Guard struct {
	options GuardOptions
	tokens  tokenStore
	denials Denials
}

// NewGuard returns a guard, having read its token file.
func NewGuard(o GuardOptions) (*Guard, error) {
	g := &Guard{options: o}
	if err := g.Reload(); err != nil {
		return nil, err
	}
	return g, nil
}

// Reload reads the token file again. If that fails, the old tokens stay.
func (g *Guard) Reload() error {
	if g.options.TokenFile == "" {
		return nil
	}
	return g.tokens.load(g.options.TokenFile)
}

// Token returns the token that has the given secret, or nil.
func (g *Guard) Token(secret string) *Token { return g.tokens.tokens().find(secret) }

// Check admits r to a route of the given class, or refuses it with an
// [*Error]. The route acts on the topic or, if that is empty, on the whole
// daemon. It returns the name of the caller's token, if it has one.
func (g *Guard) Check(r *http.Request, access Access, topic, channel string) (caller string, err error) {
	t := g.Token(bearer(r))
	if err := g.checkClass(r, t, access, topic, channel); err != nil {
		return "", err
	}
	return t.Name(), t.Confine(topic)
}

// checkClass is Check for a caller who has the token t, whatever its topics.
func (g *Guard) checkClass(r *http.Request, t *Token, access Access, topic, channel string) error {
	c, known := classes[access]
	o, hasTokens := &g.options, g.options.TokenFile != ""
	switch {
	case !known:
		return forbidden("the route has no access class")
	case access == Open:
		return nil
	}
	if err := g.checkPage(r, c); err != nil {
		return err
	}
	switch {
	case c.stock && !hasTokens:
		return nil
	case c.bodies && o.TLSRequired && r.TLS == nil:
		refusal := TLSRequired(o.HTTPSPort)
		refusal.Detail = "this daemon requires TLS, so messages are served over HTTPS only"
		return refusal
	case hasTokens, o.Secrets != nil, access == PolicyAdmin && o.GossipKey:
		return g.checkCredential(r, t, access, topic, channel)
	case o.Open:
		return nil
	}
	if why := whyNotLocal(r); why != "" {
		return forbidden("this route is only for the daemon's own user and root on its machine, and " + why +
			"; call it directly as one of them, or start the daemon with --token-file, or with --http-open to let anyone in")
	}
	return nil
}

func (g *Guard) checkCredential(r *http.Request, t *Token, access Access, topic, channel string) error {
	c := classes[access]
	takesSecret := c.secret && g.options.Secrets != nil
	credential := bearer(r)
	if credential == "" {
		return Errorf(http.StatusUnauthorized, "UNAUTHORIZED", "send Authorization: Bearer with %s", g.wanted(c, takesSecret))
	}
	switch {
	case t != nil && t.has(c.scope):
		return nil
	case t != nil:
		return forbidden("token " + t.name + " lacks the " + c.scope.String() + " scope")
	case takesSecret && c.scope == scopeConsume:
		return g.checkSecret(r, SecretQuery{Secret: credential, Topic: topic, Channel: channel, Subscribe: true})
	case takesSecret:
		return g.checkSecret(r, SecretQuery{Secret: credential, Topic: topic})
	case g.options.Secrets != nil, g.options.TokenFile == "":
		// It may be a good secret, but no secret is enough here.
		return forbidden("this route needs " + g.wanted(c, false))
	}
	return Errorf(http.StatusUnauthorized, "UNAUTHORIZED", "the token is not known; this route needs %s", g.wanted(c, false))
}

// wanted describes the credential that would admit a caller.
func (g *Guard) wanted(c class, takesSecret bool) string {
	token := "a token that has the " + c.scope.String() + " scope"
	switch {
	case takesSecret && g.options.TokenFile == "":
		return "an AUTH secret"
	case takesSecret:
		return "an AUTH secret or " + token
	case g.options.TokenFile == "":
		return token + ", and the daemon was started without --token-file"
	}
	return token
}

func (g *Guard) checkSecret(r *http.Request, q SecretQuery) error {
	allowed, err := g.options.Secrets(r, q)
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	switch {
	case err != nil:
		// As on TCP, the caller learns nothing about the auth servers.
		return errors.Join(Errorf(http.StatusServiceUnavailable, "AUTH_FAILED", "no auth server gave a valid answer for this secret"), err)
	case allowed:
		return nil
	case q.Subscribe:
		return forbidden("the secret may not subscribe to this channel")
	}
	return forbidden("the secret may not publish to this topic")
}

func bearer(r *http.Request) string {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(credential)
}

func forbidden(detail string) *Error {
	return &Error{Status: http.StatusForbidden, Code: "FORBIDDEN", Detail: detail}
}
