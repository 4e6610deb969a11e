package admin

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// tokenHeader carries a token where Authorization is taken, as it is behind a
// proxy that asks for a password.
const tokenHeader = "X-Millrace-Token"

// basicUserKey holds, in a request's context, the name from its basic authentication.
type basicUserKey struct{}

// protected sets the headers that confine a browser, and moves a token from
// tokenHeader to where the guard looks for it.
func protected(policy string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("X-Frame-Options", "DENY")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")

		user, _, _ := r.BasicAuth()
		r = r.Clone(context.WithValue(r.Context(), basicUserKey{}, user))
		if token := r.Header.Get(tokenHeader); token != "" {
			r.Header.Set("Authorization", "Bearer "+token)
		}
		next.ServeHTTP(w, r)
	})
}

func forbidden(format string, args ...any) error {
	return httpapi.Errorf(http.StatusForbidden, "FORBIDDEN", format, args...)
}

// forAdmins adds nsqadmin's own conditions to those of a route's access class.
func (s *Server) forAdmins(h httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		if err := s.checkUser(r.Request); err != nil {
			return err
		}
		return h(w, r)
	}
}

func (s *Server) checkUser(r *http.Request) error {
	user := r.Header.Get(s.o.ACLHeader)
	if len(s.o.AdminUsers) > 0 && (user == "" || !slices.Contains(s.o.AdminUsers, user)) {
		return forbidden("only an --admin-user may do this, named by the header %s", s.o.ACLHeader)
	}
	return nil
}

// clientFor returns a client with the caller's access and no more. Without the
// forwarding mark, a daemon beside nsqadmin would take every caller for local.
func (s *Server) clientFor(r *httpapi.Request) *fleet.Client {
	client := s.client
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		client = client.WithToken(strings.TrimSpace(token))
	}
	if !httpapi.Local(r.Request) {
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		client = client.OnBehalfOf(peer)
	}
	return client
}
