package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// forwardingHeaders, and any that start with X-Forwarded-, show that the peer
// is a proxy and the real caller is somebody else.
var forwardingHeaders = map[string]bool{
	"Forwarded": true, "Via": true, "X-Forwarded": true, "X-Real-Ip": true, "X-Client-Ip": true,
	"True-Client-Ip": true, "Cf-Connecting-Ip": true, "X-Envoy-External-Address": true,
}

// whyNotLocal says why r may have come from another machine, or returns "".
func whyNotLocal(r *http.Request) string {
	for name := range r.Header {
		if forwardingHeaders[name] || strings.HasPrefix(name, "X-Forwarded-") {
			return "this request came through a proxy (it has the header " + name + ")"
		}
	}
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return ""
	}
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err != nil || !peer.Addr().IsLoopback() {
		return "this request came from " + r.RemoteAddr
	}
	// A web page can point its own name at 127.0.0.1 and then count as the
	// same site, but it cannot change the Host that the browser sends.
	if !loopbackHost(r.Host) {
		return "this request's Host is not localhost or a loopback address"
	}
	return ""
}

func loopbackHost(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback() || addr.IsUnspecified()
	}
	return host == "localhost" || host == "localhost." || host == ""
}

// crossSite reports whether a browser sent r for a page from another origin.
// Unlike [http.CrossOriginProtection] it covers GET, which here shows bodies.
func crossSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	if r.Header.Get("Origin") == "" {
		return false
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err != nil || origin.Host == "" || !strings.EqualFold(origin.Host, r.Host)
}
