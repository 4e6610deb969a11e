package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
)

// forwardingHeaders, and any that start with X-Forwarded-, show that the peer
// is a proxy and the real caller is somebody else.
var forwardingHeaders = map[string]bool{
	"Forwarded": true, "Via": true, "X-Forwarded": true, "X-Real-Ip": true, "X-Client-Ip": true,
	"True-Client-Ip": true, "Cf-Connecting-Ip": true, "X-Envoy-External-Address": true,
}

// Local reports whether r is from the daemon's own user or root, on this machine.
func Local(r *http.Request) bool { return whyNotLocal(r) == "" }

// whyNotLocal says why r may be somebody else's, or returns "". The socket's
// owner gives away most proxies. The other signs are for one that runs as root
// or as the daemon's user, and for systems that do not name the owner.
func whyNotLocal(r *http.Request) string {
	for name := range r.Header {
		if forwardingHeaders[name] || strings.HasPrefix(name, "X-Forwarded-") {
			return "this request came through a proxy (it has the header " + name + ")"
		}
	}
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); !unix {
		if peer, err := netip.ParseAddrPort(r.RemoteAddr); err != nil || !peer.Addr().IsLoopback() {
			return "this request came from " + r.RemoteAddr
		}
		// A web page can point its own name at 127.0.0.1 and then count as the
		// same site, but it cannot change the Host that the browser sends.
		if !loopbackHost(r.Host) {
			return "this request's Host is not localhost or a loopback address"
		}
	}
	if owner, served := r.Context().Value(ownerKey{}).(ownerFunc); served {
		switch uid, err := owner(); {
		case errors.Is(err, errNoOwners):
		case err != nil:
			return "this request's user could not be found (" + err.Error() + ")"
		case uid != 0 && uid != os.Geteuid():
			return "this request came from user " + strconv.Itoa(uid) + ", who may be a proxy"
		}
	}
	if !r.ProtoAtLeast(1, 1) {
		return "this request is HTTP/1.0, as those that nginx passes on are"
	}
	return ""
}

// ownerKey holds an ownerFunc in the context of every connection of [Serve].
type ownerKey struct{}

// An ownerFunc returns the user at the other end of a connection.
type ownerFunc func() (uid int, err error)

var errNoOwners = errors.New("this system does not say who owns a socket")

// withOwner lets conn's requests ask for its owner, which is looked up once.
func withOwner(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, ownerKey{}, ownerFunc(sync.OnceValues(func() (int, error) { return peerOwner(conn) })))
}

func loopbackHost(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback() || addr.IsUnspecified()
	}
	return host == "localhost" || host == "localhost." || host == ""
}
