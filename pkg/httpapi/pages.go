package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// privateSuffixes end names that no stranger can own. Plain .local is not one:
// any machine on the network can answer for such a name, by multicast DNS.
var privateSuffixes = []string{".localhost", ".internal", ".home.arpa", ".svc", ".cluster.local"}

var crossOrigin http.CrossOriginProtection

// whyForeignPage says why r may come from another site's page, or returns "".
// Such a page sends from its own origin, or points its own name at this machine
// (DNS rebinding).
func (g *Guard) whyForeignPage(r *http.Request) string {
	origin, err := url.Parse(r.Header.Get("Origin"))
	if err != nil {
		return "this request's Origin is not a URL"
	}
	// The library passes every GET, but ours show bodies and settings.
	asPost := http.Request{Method: http.MethodPost, Header: r.Header, Host: strings.ToLower(r.Host)}
	if g.allowsHost(origin.Host) {
		asPost.Host = origin.Host // a proxy may have replaced it
	}
	if crossOrigin.Check(&asPost) != nil {
		return "this request came from another site's page"
	}

	// A browser names the origin of every request but a GET. Programs name
	// none, and may use any host name.
	var site string
	switch {
	case r.TLS != nil, origin.Scheme == "https" && r.Header.Get("Sec-Fetch-Site") == "same-origin":
		return "" // the browser has checked the name against a certificate
	case origin.Host != "":
		site = origin.Host
	case r.Method == http.MethodGet && (g.options.ServesPages || strings.HasPrefix(r.UserAgent(), "Mozilla/")):
		site = r.Host
	default:
		return ""
	}
	if !g.ownsName(strings.ToLower(site)) {
		return "this request used a host name that another site could have pointed here"
	}
	return ""
}

func (g *Guard) allowsHost(host string) bool {
	return slices.ContainsFunc(g.options.AllowedHosts, func(allowed string) bool { return strings.EqualFold(allowed, host) })
}

// ownsName reports whether no stranger could own the name in hostPort.
func (g *Guard) ownsName(hostPort string) bool {
	name := (&url.URL{Host: hostPort}).Hostname()
	if _, err := netip.ParseAddr(name); err == nil || !strings.Contains(name, ".") || g.allowsHost(name) || g.allowsHost(hostPort) {
		return true
	}
	machine, _ := os.Hostname() // without one, no name matches
	return strings.EqualFold(name, machine) || strings.EqualFold(name, machine+".local") ||
		slices.ContainsFunc(privateSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// checkPage refuses another site's page a route of class c.
func (g *Guard) checkPage(r *http.Request, c class) error {
	o := &g.options
	// No browser adds a token or a secret by itself.
	needsCredential := o.TokenFile != "" || o.Secrets != nil && !c.stock
	if !o.ServesPages && (needsCredential || c.stock && o.Open) {
		return nil
	}
	switch why := g.whyForeignPage(r); {
	case why == "":
		return nil
	case o.ServesPages:
		return forbidden(why + "; if the name in the browser's address bar is this daemon's, give it with --allowed-host")
	case c.stock:
		return forbidden(why + "; to let pages in, start the daemon with --token-file, or with --http-open to let in any")
	default:
		return forbidden(why + "; to let pages in, start the daemon with --token-file")
	}
}
