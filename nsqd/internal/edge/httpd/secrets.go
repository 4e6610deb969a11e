package httpd

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/pkg/httpapi"
)

// maxGrants bounds the auth servers' answers that are remembered. Past it one
// is forgotten, and asked for again when next needed.
const maxGrants = 4096

// Secrets returns an [httpapi.GuardOptions.Secrets] that asks client. An answer
// is kept for its ttl, as a TCP connection would keep it.
func Secrets(client *auth.Client) func(*http.Request, httpapi.SecretQuery) (bool, error) {
	cache := grantCache{grants: make(map[grantKey]*auth.Grant)}
	return func(r *http.Request, q httpapi.SecretQuery) (bool, error) {
		credentials := auth.Credentials{Secret: q.Secret, RemoteAddress: r.RemoteAddr, TLS: r.TLS}
		key := keyOf(credentials)
		grant := cache.get(key, time.Now())
		if grant == nil {
			var err error
			if grant, err = client.Query(r.Context(), credentials); errors.Is(err, auth.ErrRefused) {
				return false, nil
			} else if err != nil {
				return false, err
			}
			cache.put(key, grant)
		}
		if q.Subscribe {
			return grant.CanSubscribe(q.Topic, q.Channel), nil
		}
		return grant.CanPublish(q.Topic), nil
	}
}

// A grantKey is a hash of all that an auth server is told, and so may have
// based its answer on.
type grantKey [sha256.Size]byte

func keyOf(c auth.Credentials) grantKey {
	ip, _, _ := net.SplitHostPort(c.RemoteAddress)
	commonName := ""
	if c.TLS != nil && len(c.TLS.PeerCertificates) > 0 {
		commonName = c.TLS.PeerCertificates[0].Subject.CommonName
	}
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q", c.Secret, ip, c.TLS != nil, commonName))
}

type grantCache struct {
	mu     sync.Mutex
	grants map[grantKey]*auth.Grant
}

func (c *grantCache) get(key grantKey, now time.Time) *auth.Grant {
	c.mu.Lock()
	defer c.mu.Unlock()
	if grant := c.grants[key]; grant != nil && !grant.Expired(now) {
		return grant
	}
	delete(c.grants, key)
	return nil
}

func (c *grantCache) put(key grantKey, grant *auth.Grant) {
	if grant.Len() == 0 {
		return // wrong secrets must not push out the right ones
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.grants) >= maxGrants {
		for victim := range c.grants {
			delete(c.grants, victim)
			break
		}
	}
	c.grants[key] = grant
}
