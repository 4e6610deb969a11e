package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/julienschmidt/httprouter"

	"github.com/millrace/millrace/pkg/budget"
)

// A Handler serves one route. It either writes a reply, with [JSON] or [Text]
// or not at all for an empty 200, or returns an error. An [*Error] goes to the
// client; any other is logged and becomes 500 INTERNAL_ERROR.
type Handler func(w http.ResponseWriter, r *Request) error

// A Route describes one registered method and path.
type Route struct {
	Method string
	Path   string
}

// A Router dispatches requests by NSQ's conventions. Register every route
// before it serves.
type Router struct {
	mux    *httprouter.Router
	guard  *Guard
	logger *slog.Logger
	memory *budget.Budget
	routes []Route
	// relayed means that another daemon's guard has admitted each request.
	relayed bool
}

// NewRouter returns a router with no routes. A nil guard is one with nothing
// set, and a nil logger discards.
func NewRouter(guard *Guard, logger *slog.Logger) *Router {
	rt := &Router{mux: httprouter.New(), guard: cmp.Or(guard, new(Guard)), logger: orDiscard(logger), memory: budget.New(sharedMemory)}
	rt.mux.NotFound = &Error{Status: http.StatusNotFound, Code: "NOT_FOUND"}
	rt.mux.MethodNotAllowed = &Error{Status: http.StatusMethodNotAllowed, Code: "METHOD_NOT_ALLOWED"}
	rt.mux.PanicHandler = func(w http.ResponseWriter, r *http.Request, cause any) {
		if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
			panic(cause)
		}
		rt.fail(w, r, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
	}
	return rt
}

func orDiscard(logger *slog.Logger) *slog.Logger {
	return cmp.Or(logger, slog.New(slog.DiscardHandler))
}

// A reach says which topics a route touches, and so whether a limited token may call it.
type reach uint8

const (
	wholeDaemon   reach = iota // it may not
	namedTopic                 // it may, if it covers the topic parameter
	coveredTopics              // it may, as the handler keeps to what it covers
)

// Handle registers an API route, which refuses limited tokens. The path is in
// httprouter's syntax. The topic and channel that an AUTH secret must cover are
// the query parameters of those names, so the handler must act on just these.
func (rt *Router) Handle(method, path string, access Access, h Handler) {
	rt.handle(Route{method, path}, access, wholeDaemon, h)
}

// HandleTopic is [Router.Handle] for a route that touches only the topic in its
// query. It takes the limited tokens that cover that topic.
func (rt *Router) HandleTopic(method, path string, access Access, h Handler) {
	rt.handle(Route{method, path}, access, namedTopic, h)
}

// HandleFiltered is [Router.Handle] for a route that takes any limited token. The
// handler must touch no topic that [Request.Token] does not cover.
func (rt *Router) HandleFiltered(method, path string, access Access, h Handler) {
	rt.handle(Route{method, path}, access, coveredTopics, h)
}

func (rt *Router) handle(route Route, access Access, reach reach, h Handler) {
	rt.register(route, access, func(w http.ResponseWriter, r *http.Request, params httprouter.Params) error {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return Errorf(http.StatusBadRequest, "INVALID_REQUEST", "the query cannot be parsed: %v", err)
		}
		topic, _, _ := strings.Cut(query.Get("topic"), "?") // publish options may follow the name
		token := rt.guard.Token(bearer(r))
		caller, err := rt.admit(r, token, demand{access, reach, topic, query.Get("channel")})
		if err != nil {
			return err
		}
		if token != nil { // a long poll ends with its token
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer token.OnRevoked(cancel)()
			r = r.WithContext(ctx)
		}
		markReply(w)
		request := &Request{Request: r, Query: query, Caller: caller, Token: token, params: params, router: rt}
		request.exchange = exchange{ResponseWriter: w, request: r, claim: rt.memory.Claim()}
		defer request.Release()
		return h(&request.exchange, request)
	})
}

// Mount registers a route that is guarded but follows no other convention,
// such as /metrics or a page. It refuses limited tokens.
func (rt *Router) Mount(method, path string, access Access, h http.Handler) {
	rt.mount(Route{method, path}, demand{access: access}, h)
}

// MountPing registers GET /ping, which answers every caller.
func (rt *Router) MountPing(h http.HandlerFunc) {
	rt.mount(Route{http.MethodGet, "/ping"}, demand{access: Open, reach: coveredTopics}, h)
}

func (rt *Router) mount(route Route, d demand, h http.Handler) {
	rt.register(route, d.access, func(w http.ResponseWriter, r *http.Request, _ httprouter.Params) error {
		if _, err := rt.admit(r, rt.guard.Token(bearer(r)), d); err != nil {
			return err
		}
		h.ServeHTTP(w, r)
		return nil
	})
}

// MissingPage makes page answer a browser that opens an address with no route.
// Other callers still get NSQ's 404.
func (rt *Router) MissingPage(page http.HandlerFunc) {
	refusal := rt.mux.NotFound
	rt.mux.NotFound = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.HasPrefix(r.Header.Get("Accept"), "text/html") {
			page(w, r)
		} else {
			refusal.ServeHTTP(w, r)
		}
	})
}

func (rt *Router) register(route Route, access Access, serve func(http.ResponseWriter, *http.Request, httprouter.Params) error) {
	if _, known := classes[access]; !known {
		panic("httpapi: no access class for " + route.Path)
	}
	rt.routes = append(rt.routes, route)
	rt.mux.Handle(route.Method, route.Path, func(w http.ResponseWriter, r *http.Request, params httprouter.Params) {
		if err := serve(w, r, params); err != nil {
			rt.fail(w, r, err)
		}
	})
}

// A demand is what a request asks to do.
type demand struct {
	access         Access
	reach          reach
	topic, channel string
}

// confine refuses a limited token what lies outside its topics.
func (d demand) confine(t *Token) error {
	switch d.reach {
	case coveredTopics:
		return nil
	case namedTopic:
		return t.Confine(d.topic)
	default:
		return t.Confine("")
	}
}

// admit asks the guard. It logs an admin action before the action runs, so
// that the log also shows one that never finished.
func (rt *Router) admit(r *http.Request, t *Token, d demand) (caller string, err error) {
	if rt.relayed {
		caller, err = admitRelayed(r, d.access)
	} else if err = rt.guard.checkClass(r, t, d.access, d.topic, d.channel); err == nil {
		caller, err = t.Name(), d.confine(t)
	}
	if err == nil && classes[d.access].scope == scopeAdmin && r.Method != http.MethodGet {
		attrs := []any{"method", r.Method, "url", fmt.Sprintf("%.1024s", r.URL.RequestURI()), "remote", r.RemoteAddr}
		if caller != "" {
			attrs = append(attrs, "token", caller)
		}
		rt.logger.Info("HTTP: admin action", attrs...)
	}
	return caller, err
}

func (rt *Router) fail(w http.ResponseWriter, r *http.Request, err error) {
	refusal, expected := errors.AsType[*Error](err)
	if !expected {
		refusal = &Error{Status: http.StatusInternalServerError, Code: "INTERNAL_ERROR"}
	}
	rt.guard.denials.countRefusal(r, refusal)
	level := slog.LevelDebug
	if !expected && r.Context().Err() == nil {
		level = slog.LevelError
	}
	rt.logger.Log(r.Context(), level, "HTTP: request failed",
		"method", r.Method, "path", r.URL.Path, "remote", r.RemoteAddr, "status", refusal.Status, "error", err)
	refusal.ServeHTTP(w, r)
}

// Routes lists the routes in the order of registration.
func (rt *Router) Routes() []Route { return slices.Clone(rt.routes) }

// ServeHTTP serves r by its route, or answers 404 or 405 in NSQ's form.
func (rt *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) { rt.mux.ServeHTTP(w, r) }
