// Package admin is nsqadmin: NSQ's admin API, Millrace's additions to it, and
// the UI on top of both.
//
// Invariants: nsqadmin has no token of its own, and calls a daemon with its
// caller's token and, for a caller from elsewhere, as a proxy; it calls only
// daemons that it was given or that those list; and a route that changes
// something or shows a body answers no other site's page.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzhttp"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/nsqadmin/internal/ui"
	"github.com/millrace/millrace/apps/nsqadmin/internal/watch"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/version"
)

// A Server is an nsqadmin that has bound its port.
type Server struct {
	o        Options
	seeds    atomic.Pointer[fleet.Seeds]
	client   *fleet.Client        // without a token; see clientFor
	cert     *httpapi.Certificate // nil if it has none
	guard    *httpapi.Guard
	watcher  *watch.Watcher
	notifier *notifier
	graphite *graphite // nil if there is none
	site     *ui.Site
	listener net.Listener
}

// New checks the options and binds the port.
func New(o Options) (*Server, error) {
	o.correct()
	if err := o.validate(); err != nil {
		return nil, err
	}
	tlsConfig, cert, err := o.clientTLS()
	if err != nil {
		return nil, err
	}
	s := &Server{o: o, cert: cert}
	s.seeds.Store(&o.Seeds)
	s.client = fleet.New(fleet.Options{
		ConnectTimeout: o.ConnectTimeout, RequestTimeout: o.RequestTimeout, TLS: tlsConfig, UserAgent: "nsqadmin/" + version.NSQ,
		SecureToken: fleet.AllHTTPS(slices.Concat(o.Lookupds, o.NSQDs)...),
	})
	s.watcher = watch.New(s.survey, o.PollInterval, diagnosis.Limits{StuckAfter: o.StuckAfter, LowDisk: o.LowDisk})

	web := &http.Client{Timeout: o.RequestTimeout, Transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: o.ConnectTimeout}).DialContext, TLSClientConfig: tlsConfig.Clone(),
	}}
	s.notifier, s.graphite = newNotifier(o.NotificationURL, web, o.Logger), newGraphite(&o, web)

	rules := httpapi.GuardOptions{TokenFile: o.TokenFile, Open: o.HTTPOpen, ServesPages: true, AllowedHosts: o.AllowedHosts}
	if s.guard, err = httpapi.NewGuard(rules); err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	if s.site, err = ui.New(o.prefix(), o.StaticDir); err != nil {
		return nil, fmt.Errorf("--dev-static-dir: %w", err)
	}
	if s.listener, err = net.Listen("tcp", o.HTTPAddress); err != nil {
		return nil, fmt.Errorf("--http-address: %w", err)
	}
	return s, nil
}

// currentSeeds returns where to find the nodes, even if every lookupd is down.
func (s *Server) currentSeeds() fleet.Seeds {
	seeds := *s.seeds.Load()
	if last := s.watcher.Last(); last != nil {
		seeds.Known = last.Known
	}
	return seeds
}

func (s *Server) survey(ctx context.Context) fleet.Survey {
	seeds := s.currentSeeds()
	found, _ := s.client.Discover(ctx, seeds) // its failures say all that the error does
	return s.client.Survey(ctx, seeds, found)
}

// Run serves until ctx is done.
func (s *Server) Run(ctx context.Context) error {
	defer s.client.Close()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { s.watcher.Run(ctx) })
	background.Go(func() { s.notifier.run(ctx) })

	s.o.Logger.Info("HTTP: listening on " + s.listener.Addr().String())
	return httpapi.Serve(ctx, s.listener, s.handler(), httpapi.ServerOptions{Logger: s.o.Logger})
}

// Reload reads the tokens and the client certificate again.
func (s *Server) Reload() error {
	err := s.guard.Reload()
	if s.cert != nil {
		err = errors.Join(err, s.cert.Reload())
	}
	return err
}

// handler returns every route, behind what all of them share.
func (s *Server) handler() http.Handler {
	rt, base := httpapi.NewRouter(s.guard, s.o.Logger), s.o.prefix()
	for _, route := range []struct {
		method, path string
		access       httpapi.Access
		handle       httpapi.Handler
	}{
		{http.MethodGet, "/api/topics", httpapi.Open, s.getTopics},
		{http.MethodGet, "/api/topics/:topic", httpapi.Open, s.getTopic},
		{http.MethodGet, "/api/topics/:topic/:channel", httpapi.Open, s.getChannel},
		{http.MethodGet, "/api/nodes", httpapi.Open, s.getNodes},
		{http.MethodGet, "/api/nodes/:node", httpapi.Open, s.getNode},
		{http.MethodGet, "/api/counter", httpapi.Open, s.getCounter},
		{http.MethodGet, "/api/graphite", httpapi.Open, s.graphite.rate},
		{http.MethodPost, "/api/topics", httpapi.NSQAdmin, s.create},
		{http.MethodPost, "/api/topics/:topic", httpapi.NSQAdmin, s.act},
		{http.MethodPost, "/api/topics/:topic/:channel", httpapi.NSQAdmin, s.act},
		{http.MethodDelete, "/api/topics/:topic", httpapi.NSQAdmin, s.delete},
		{http.MethodDelete, "/api/topics/:topic/:channel", httpapi.NSQAdmin, s.delete},
		{http.MethodDelete, "/api/nodes/:node", httpapi.NSQAdmin, s.tombstone},

		{http.MethodGet, "/api/session", httpapi.Open, s.getSession},
		{http.MethodGet, "/api/live", httpapi.Open, s.getLive},
		{http.MethodGet, "/api/nodes/:node/drain", httpapi.Open, s.getDrain},
		{http.MethodPost, "/api/nodes/:node/drain", httpapi.Admin, s.startDrain},
		{http.MethodDelete, "/api/nodes/:node/drain", httpapi.Admin, s.cancelDrain},
		{http.MethodPost, "/api/seek", httpapi.Admin, s.seek},
		{http.MethodPost, "/api/redrive", httpapi.Admin, s.redrive},
		{http.MethodGet, "/api/policy", httpapi.Open, s.getPolicy},
		{http.MethodPut, "/api/policy", httpapi.Admin, s.writePolicy},
		{http.MethodPatch, "/api/policy", httpapi.Admin, s.writePolicy},
		{http.MethodDelete, "/api/policy", httpapi.Admin, s.writePolicy},
	} {
		if route.access != httpapi.Open {
			route.handle = s.forAdmins(route.handle)
		}
		rt.Handle(route.method, base+route.path, route.access, route.handle)
	}
	// These also take a token that is limited to some topics.
	rt.HandleFiltered(http.MethodGet, base+"/api/access", httpapi.Open, s.getRights)
	rt.HandleTopic(http.MethodGet, base+"/api/messages", httpapi.Browse, s.forAdmins(s.getMessages))
	rt.HandleTopic(http.MethodGet, base+"/api/find", httpapi.Browse, s.forAdmins(s.find))
	rt.HandleFiltered(http.MethodPost, base+"/api/kick", httpapi.Admin, s.forAdmins(s.kick))
	for verb, access := range verbs {
		rt.HandleFiltered(http.MethodPost, base+"/api/plan/"+string(verb), access, s.forAdmins(s.plan(verb)))
		rt.HandleFiltered(http.MethodPost, base+"/api/apply/"+string(verb), access, s.forAdmins(s.apply(verb)))
	}
	config := s.config()
	rt.Handle(http.MethodGet, base+"/config/:key", httpapi.NSQAdmin, config)
	rt.Handle(http.MethodPut, base+"/config/:key", httpapi.NSQAdmin, config)

	mount := func(path string, h http.HandlerFunc) { rt.Mount(http.MethodGet, base+path, httpapi.Open, h) }
	mount("/ping", func(w http.ResponseWriter, _ *http.Request) { _ = httpapi.Text(w, "OK") })
	mount("/metrics", s.metrics().ServeHTTP)
	mount("/static/*file", s.site.Asset)
	for _, page := range []string{
		"/", "/topics", "/topics/:topic", "/topics/:topic/:channel", "/nodes", "/nodes/:node", "/volumes", "/volumes/:volume",
		"/policies", "/counter", "/lookup",
	} {
		mount(page, s.site.Page)
	}
	rt.MissingPage(s.site.Missing)
	if s.o.ProxyGraphite {
		rt.Handle(http.MethodGet, base+"/render", httpapi.Open, s.graphite.render)
	}
	return gzhttp.GzipHandler(protected(ui.Policy(s.graphite.imageOrigin()), rt))
}
