package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// getRights says what its caller may do, both here and on the nodes.
func (s *Server) getRights(w http.ResponseWriter, r *httpapi.Request) error {
	own, err := s.guard.Rights(r.Request)
	if err != nil {
		return err
	}
	if refusal, limited := errors.AsType[*httpapi.Error](confine(r, action.Request{Verb: action.SetPolicy})); limited {
		own.Refused["policy"] = refusal.Detail
	}
	cluster, _ := s.discover(r) // with no node to ask, nsqadmin's own rules are all that is known
	nodes := fleet.Each(r.Context(), cluster.Nodes, func(ctx context.Context, n fleet.Node) (httpapi.Rights, error) {
		return s.clientFor(r).Rights(ctx, n.Address, r.Query.Get("topic"))
	})
	return httpapi.JSON(w, struct {
		warning
		httpapi.Rights
	}{warn(cluster.Failures), throughBoth(own, onAnyNode(nodes))})
}

// onAnyNode joins the nodes' answers: what one of them allows is worth trying.
func onAnyNode(nodes fleet.Results[httpapi.Rights]) (joined httpapi.Rights) {
	for _, n := range nodes.OK() {
		joined.Token, joined.Tokens = cmp.Or(joined.Token, n.Value.Token), joined.Tokens || n.Value.Tokens
		if joined.Refused == nil {
			joined.Refused = make(map[string]string)
			maps.Copy(joined.Refused, n.Value.Refused)
		}
		maps.DeleteFunc(joined.Refused, func(class, _ string) bool { return n.Value.Refused[class] == "" })
	}
	return joined
}

// throughBoth returns the rights of a request that must pass one guard and then
// another. Its token counts only if each that has tokens knows it.
func throughBoth(first, second httpapi.Rights) httpapi.Rights {
	both := httpapi.Rights{Token: cmp.Or(first.Token, second.Token), Tokens: first.Tokens || second.Tokens, Refused: map[string]string{}}
	for _, guard := range []httpapi.Rights{second, first} {
		maps.Copy(both.Refused, guard.Refused)
		if guard.Tokens && guard.Token == "" {
			both.Token = ""
		}
	}
	return both
}
