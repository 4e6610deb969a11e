package tcp

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

func (c *conn) auth(args arguments, tail []byte) (int, error) {
	if c.info.State != stateInit {
		return 0, wrongState("AUTH")
	}
	if args.more {
		return 0, fail(protocol.CodeInvalid, "AUTH invalid number of parameters")
	}
	secret, n, err := c.body("AUTH", &commandBody, tail, c.server.cfg.MaxBodySize)
	switch {
	case err != nil || n > len(tail):
		return n, err
	case c.grant != nil:
		return n, fail(protocol.CodeInvalid, "AUTH already set")
	case !c.server.cfg.authRequired():
		return n, fail(protocol.CodeAuthDisabled, "AUTH disabled")
	}

	// Clients take the next frame for the reply, so keep heartbeats out.
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	defer c.watchdog.restart(c.settings.heartbeat)
	if err := c.authenticate(string(secret)); err != nil {
		return n, err
	}
	if c.grant.Len() == 0 {
		return n, c.deny(httpapi.BadCredential, protocol.CodeUnauthorized, "AUTH no authorizations found")
	}
	reply, err := json.Marshal(struct {
		Identity        string `json:"identity"`
		IdentityURL     string `json:"identity_url"`
		PermissionCount int    `json:"permission_count"`
	}{c.grant.Identity, c.grant.IdentityURL, c.grant.Len()})
	if err != nil {
		return n, fail(protocol.CodeAuthError, "AUTH error %v", err)
	}
	c.reply(string(reply))
	c.flushRepliesLocked()
	return n, nil
}

// authenticate gives the connection its first grant. A token is never shown to
// an auth server.
func (c *conn) authenticate(secret string) error {
	cfg := &c.server.cfg
	if cfg.Tokens != nil {
		if token := cfg.Tokens(secret); token != nil {
			c.setGrant(auth.TokenGrant(token))
			c.unwatchToken = token.OnRevoked(func() {
				c.interrupt(fail(protocol.CodeAuthFailed, "AUTH failed").because("token %s was removed or changed", token.Name()))
				c.watchdog.hurry()
			})
			return nil
		}
	}
	if cfg.Auth == nil {
		return c.deny(httpapi.BadCredential, protocol.CodeAuthFailed, "AUTH failed").because("the token is not known")
	}
	c.secret = secret
	return c.queryAuth()
}

// queryAuth replaces the connection's grant. Only the log is told why not.
func (c *conn) queryAuth() error {
	grant, err := c.server.cfg.Auth.Query(c.ctx, auth.Credentials{
		Secret:        c.secret,
		RemoteAddress: c.info.RemoteAddress,
		TLS:           c.info.TLS,
	})
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if err != nil {
		c.server.log.Warn("TCP: AUTH failed", "client", c.info.RemoteAddress, "err", err)
		why := httpapi.AuthServerDown
		if errors.Is(err, auth.ErrRefused) {
			why = httpapi.BadCredential
		}
		return c.deny(why, protocol.CodeAuthFailed, "AUTH failed")
	}
	c.setGrant(grant)
	return nil
}

func (c *conn) setGrant(grant *auth.Grant) {
	c.grant, c.target.allowed = grant, false
	c.mu.Lock()
	defer c.mu.Unlock()
	c.info.Authed, c.info.AuthIdentity, c.info.AuthIdentityURL = true, grant.Identity, grant.IdentityURL
}

// renewGrant makes sure that the connection has a grant that has not expired.
func (c *conn) renewGrant(command string) error {
	if c.grant == nil {
		return c.deny(httpapi.NoCredential, protocol.CodeAuthFirst, "AUTH required before %s", command)
	}
	if c.grant.Expired(time.Now()) {
		return c.queryAuth()
	}
	return nil
}

// deny is [fail] for a command that AUTH refuses.
func (c *conn) deny(why httpapi.Denial, code, format string, args ...any) failure {
	c.server.denials.Count(why)
	return fail(code, format, args...)
}

func (c *conn) unauthorized(command, topic, channel string) error {
	return c.deny(httpapi.NotAllowed, protocol.CodeUnauthorized, "AUTH failed for %s on %q %q", command, topic, channel)
}

func (c *conn) authorizeSubscribe(topic, channel string) error {
	if !c.server.cfg.authRequired() {
		return nil
	}
	if err := c.renewGrant("SUB"); err != nil {
		return err
	}
	if !c.grant.CanSubscribe(topic, channel) {
		return c.unauthorized("SUB", topic, channel)
	}
	return nil
}

// authorizePublish checks the connection's target. It reads the clock once for
// a batch, and matches patterns once for a target and grant.
func (c *conn) authorizePublish(v *verb) error {
	t := &c.target
	if !c.server.cfg.authRequired() || t.allowed && len(c.work.publishes) > 0 {
		return nil
	}
	if err := c.renewGrant(v.name); err != nil || t.allowed {
		return err
	}
	if !c.grant.CanPublish(t.topic) {
		return c.unauthorized(v.name, t.topic, "")
	}
	// The broker would publish the reply there on this client's behalf.
	if t.options != nil && t.options.ReplyTo != "" && !c.grant.CanPublish(t.options.ReplyTo) {
		return c.deny(httpapi.NotAllowed, protocol.CodeUnauthorized, "AUTH does not allow publishing to reply_to topic %q", t.options.ReplyTo)
	}
	t.allowed = true
	return nil
}
