package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// privateSuffixes end names that nobody can register in the public DNS.
var privateSuffixes = []string{".localhost", ".local", ".internal", ".home.arpa", ".svc"}

// hosts are the public names at which browsers reach nsqadmin, in lower case,
// each with or without a port.
type hosts []string

func newHosts(allowed []string) hosts {
	var h hosts
	if name, err := os.Hostname(); err == nil {
		h = append(h, strings.ToLower(name))
	}
	for _, name := range allowed {
		h = append(h, strings.ToLower(name))
	}
	return h
}

// check refuses a request that another site's page may have made: from its own
// origin, or by pointing its own name at this machine (DNS rebinding).
//
// A browser names the origin of every request that is not a GET, so a change
// without one is a script's, and may come by any name.
func (h hosts) check(r *http.Request) error {
	site, origin := r.Header.Get("Sec-Fetch-Site"), strings.ToLower(r.Header.Get("Origin"))
	if site != "" && site != "same-origin" && site != "none" {
		return forbidden("another site's page may not use this route")
	}
	if origin == "" {
		if r.Method == http.MethodGet {
			return h.checkName(r.Host)
		}
		return nil
	}
	// A proxy may have replaced Host. Then the browser or the operator must
	// vouch for the origin.
	u, err := url.Parse(origin)
	if err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host) && site == "" && !slices.Contains(h, u.Host) {
		return forbidden("a page from %.100q may not use this route; if that is nsqadmin behind a proxy, name it with --allowed-host", origin)
	}
	if u.Scheme == "https" {
		return nil // the browser has checked that the name is this site's
	}
	return h.checkName(u.Host)
}

// checkName refuses a name that a stranger could own.
func (h hosts) checkName(hostPort string) error {
	hostPort = strings.ToLower(hostPort)
	name := (&url.URL{Host: hostPort}).Hostname()
	_, notAddress := netip.ParseAddr(name)
	private := slices.ContainsFunc(privateSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
	if notAddress == nil || private || !strings.Contains(name, ".") || slices.Contains(h, name) || slices.Contains(h, hostPort) {
		return nil
	}
	return forbidden("nsqadmin does not know that %.100q is its own name; if it is, start it with --allowed-host", name)
}
