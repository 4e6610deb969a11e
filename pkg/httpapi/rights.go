package httpapi

import (
	"errors"
	"net/http"
)

// Rights say what a caller may do, so that a page need not offer the rest.
type Rights struct {
	// Token is the name of the caller's token, if the daemon knows it.
	Token string `json:"token,omitempty"`
	// Tokens says that the daemon has a token file.
	Tokens bool `json:"tokens"`
	// Refused has the reason for each of read, manage, admin and policy that the
	// caller lacks.
	Refused map[string]string `json:"refused"`
}

// askedAbout leaves out the classes that would need a call to an auth server.
var askedAbout = map[string]Access{"read": Browse, "manage": NSQAdmin, "admin": Admin, "policy": PolicyAdmin}

// Rights returns what the caller of r may do, with the topic in its query if it
// has one. The error is for a caller who must ask again over HTTPS.
func (g *Guard) Rights(r *http.Request) (Rights, error) {
	rights := Rights{Token: g.Token(bearer(r)).Name(), Tokens: g.options.TokenFile != "", Refused: map[string]string{}}
	for name, access := range askedAbout {
		_, err := g.Check(r, access, r.URL.Query().Get("topic"), "")
		if refusal, refused := errors.AsType[*Error](err); refused && refusal.HTTPSPort > 0 {
			return Rights{}, err
		} else if refused {
			rights.Refused[name] = refusal.Detail
		}
	}
	return rights, nil
}

// HandleRights registers GET /access, which answers with the caller's [Rights].
func (rt *Router) HandleRights() {
	rt.HandleFiltered(http.MethodGet, "/access", Open, func(w http.ResponseWriter, r *Request) error {
		rights, err := rt.guard.Rights(r.Request)
		if err != nil {
			return err
		}
		return JSON(w, rights)
	})
}
