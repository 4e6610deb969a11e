package httpapi

import (
	"net/http"
	"testing"
)

func TestPagesOfOtherSitesAreRefused(t *testing.T) {
	allowed := []string{"nsq.example.com"}
	daemon, admin := newGuard(t, GuardOptions{AllowedHosts: allowed}), newGuard(t, GuardOptions{AllowedHosts: allowed, ServesPages: true, Open: true})
	for _, tc := range []struct {
		name, method, host, origin, site string
		admitted                         bool
	}{
		{"own page", "POST", "10.0.0.1:4171", "http://10.0.0.1:4171", "", true},
		{"own page on IPv6", "GET", "[::1]:4171", "", "same-origin", true},
		{"service name", "POST", "nsqadmin:4171", "http://nsqadmin:4171", "", true},
		{"allowed name", "POST", "NSQ.example.com:4171", "http://nsq.example.com:4171", "", true},
		{"proxy replaces the host", "POST", "127.0.0.1:4171", "http://nsq.example.com", "", true},
		{"proxy with TLS", "POST", "127.0.0.1:4171", "https://queues.example.org", "same-origin", true},
		{"script under any name", "POST", "queues.example.org", "", "", true},
		{"other site", "POST", "10.0.0.1:4171", "http://other.example", "", false},
		{"other site with TLS", "POST", "10.0.0.1:4171", "https://other.example", "", false},
		{"other port", "POST", "10.0.0.1:4171", "http://10.0.0.1:8080", "", false},
		{"sandboxed frame", "POST", "10.0.0.1:4171", "null", "", false},
		{"sibling site", "GET", "nsq.example.com", "", "same-site", false},
		{"rebound name acts", "POST", "other.example:4171", "http://other.example:4171", "same-origin", false},
		{"rebound name reads", "GET", "other.example:4171", "", "", false},
		{"rebound name with TLS posts a plain form", "POST", "other.example:4171", "https://other.example:4171", "", false},
		{"rebound multicast name", "POST", "other.local:4171", "http://other.local:4171", "", false},
		{"rebound name with a final dot", "GET", "localhost.other.example.", "", "", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := &http.Request{Method: tc.method, Host: tc.host, Header: http.Header{
				"Origin": {tc.origin}, "Sec-Fetch-Site": {tc.site}, "User-Agent": {"Mozilla/5.0"},
			}}
			for _, g := range []*Guard{daemon, admin} {
				if _, err := g.Check(r, NSQAdmin, "", ""); (err == nil) != tc.admitted {
					t.Errorf("with %+v: got %v, want admitted = %v", g.options, err, tc.admitted)
				}
			}
		})
	}
}

func TestWhatLetsAPageIn(t *testing.T) {
	for _, tc := range []struct {
		name                   string
		o                      GuardOptions
		credential             string
		open, publish, consume int
	}{
		{"nothing set", GuardOptions{}, "", 200, 403, 403},
		{"open", GuardOptions{Open: true}, "", 200, 200, 403},
		{"AUTH", GuardOptions{Secrets: secrets}, "sub", 200, 403, 200},
		{"AUTH and open", GuardOptions{Secrets: secrets, Open: true}, "", 200, 200, 401},
		{"token", GuardOptions{TokenFile: tokenFile(t)}, "a", 200, 200, 200},
	} {
		g, r := newGuard(t, tc.o), request(localPeer, tc.credential)
		r.Header.Set("Origin", "http://other.example")
		got := [...]int{status(g, r, Open), status(g, r, NSQPublish), status(g, r, Consume)}
		if want := [...]int{tc.open, tc.publish, tc.consume}; got != want {
			t.Errorf("%s: got %v, want %v", tc.name, got, want)
		}
	}
}

func TestProgramsMayUseAnyHostName(t *testing.T) {
	r := &http.Request{Method: http.MethodGet, Host: "queues.example.org"}
	if got := status(new(Guard), r, NSQAdmin); got != 200 {
		t.Errorf("got %d", got)
	}
}
