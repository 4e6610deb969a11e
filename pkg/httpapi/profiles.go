package httpapi

import (
	"net/http"
	"net/http/pprof"
)

// MountProfiles registers Go's profiles below /debug/pprof as [NSQAdmin]
// routes. The index answers with and without a final slash, since nsqd has
// always had the one and nsqlookupd the other.
func (rt *Router) MountProfiles() {
	const root = "/debug/pprof"
	rt.Mount(http.MethodGet, root, NSQAdmin, http.HandlerFunc(pprof.Index))
	rt.Mount(http.MethodGet, root+"/", NSQAdmin, http.HandlerFunc(pprof.Index))
	rt.Mount(http.MethodGet, root+"/cmdline", NSQAdmin, http.HandlerFunc(pprof.Cmdline))
	rt.Mount(http.MethodGet, root+"/symbol", NSQAdmin, http.HandlerFunc(pprof.Symbol))
	rt.Mount(http.MethodPost, root+"/symbol", NSQAdmin, http.HandlerFunc(pprof.Symbol))
	rt.Mount(http.MethodGet, root+"/profile", NSQAdmin, http.HandlerFunc(pprof.Profile))
	rt.Mount(http.MethodGet, root+"/trace", NSQAdmin, http.HandlerFunc(pprof.Trace))
	for _, name := range []string{"allocs", "block", "goroutine", "heap", "mutex", "threadcreate"} {
		rt.Mount(http.MethodGet, root+"/"+name, NSQAdmin, pprof.Handler(name))
	}
}
