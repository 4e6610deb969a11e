package fleet

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// AllHTTPS reports whether every address is an https:// URL.
func AllHTTPS(addresses ...string) bool {
	return !slices.ContainsFunc(addresses, func(addr string) bool {
		origin, _ := parseAddress(addr) // a bad one has no scheme
		return origin.Scheme != "https"
	})
}

// CheckAddress says what is wrong with an address, if anything.
func CheckAddress(addr string) error {
	_, err := parseAddress(addr)
	return err
}

func parseAddress(addr string) (url.URL, error) {
	text, bare := addr, !strings.Contains(addr, "://")
	if bare {
		text = "http://" + addr
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || bare && u.Port() == "" || u.Host == "" ||
		*u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return url.URL{}, fmt.Errorf("%.200q is not host:port, or an http:// or https:// URL without a path", addr)
	}
	return *u, nil
}
