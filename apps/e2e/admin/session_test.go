package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func (s *workday) unknownAddress(t *testing.T) {
	for _, path := range []string{"/topicz", "/topics/a/b/c", "/topics/%ff"} {
		s.load(t, s.url+path)
		s.see(t, "h1", "No such page")
	}
	s.snap(t, "unknown-address")
	s.click(t, "main a", "the overview")
	s.see(t, "h1", "Overview")
	s.admin.Get(t, "/api/topicz").Fails(404, "NOT_FOUND")
	if status := s.admin.WithHeader("Accept", "text/html").Get(t, "/topicz").Status; status != http.StatusNotFound {
		t.Errorf("the page has the status %d, want 404", status)
	}
}

func (s *workday) inactiveNames(t *testing.T) {
	lookupd := s.cluster.Lookupds[0]
	for i := range 510 {
		lookupd.Post(t, fmt.Sprintf("/channel/create?topic=zoo&channel=c%03d", i), "").OK()
	}
	defer lookupd.Post(t, "/topic/delete?topic=zoo", "")
	s.open(t, s.url+"/lookup")
	s.see(t, "td", "c400")
	s.lack(t, "td", "c509")
	s.click(t, "footer button", "Show more")
	s.see(t, "td", "c509")
	s.with(t, "input[type=search]", "", "e.value = value; e.dispatchEvent(new Event('input'))", " C50 ")
	s.lack(t, "td", "c400")
	s.reload(t)
	s.see(t, "td", "c509")
	s.lack(t, "td", "c400")
	s.open(t, s.url+"/")
}

func (s *workday) failedSession(t *testing.T) {
	target, err := url.Parse(s.url)
	rig.Must(t, err)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Host = r.In.Host
	}}
	var mended atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/session" && !mended.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		r.Header.Set("X-Forwarded-User", "alice")
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	defer s.load(t, s.url)
	s.load(t, front.URL+"/topics")
	s.see(t, "main button", "New topic")
	mended.Store(true)
	s.see(t, ".tools", "alice")
}

func (s *workday) tokens(t *testing.T) {
	const limitedToken = "limited-0123456789abcdef"
	others := "reader consume " + readerToken + "\nshop admin " + limitedToken + " topics=orders*\n"
	file := rig.File(t, "tokens", "ops admin "+adminToken+"\n"+others)
	node := startNode(t, "--token-file="+file)
	admin := patientAdmin(t, "--nsqd-http-address="+node.HTTP, "--token-file="+file)
	node.WithToken(adminToken).Create(t, "payroll")
	defer s.load(t, s.url) // this nsqadmin ends with the step
	use := func(token string) {
		s.click(t, ".tools button", "Token")
		s.fill(t, "token", token)
		s.click(t, "dialog button.primary", "Use token")
	}
	refusedFor := func(why string) {
		t.Helper()
		s.until(t, `why => [...document.querySelectorAll('.heading button')].every(b => b.disabled && b.title.includes(why))`, why)
	}

	s.load(t, admin.URL+"/topics/orders/billing")
	refusedFor("needs a token")
	use("mistyped")
	s.see(t, "dialog [role=alert]", "not known")
	s.snap(t, "dialog-token")
	s.click(t, "dialog button", "Cancel")
	s.lack(t, ".tools", "✓")

	use(readerToken)
	s.see(t, ".tools", "Token ✓")
	refusedFor("lacks the admin scope")

	use(limitedToken)
	s.click(t, ".heading button", "Empty")
	s.see(t, "dialog [aria-label=Preview]", "Ready")
	s.click(t, "dialog button", "Cancel")
	s.open(t, admin.URL+"/topics/orders?tab=search&contains=private")
	s.see(t, "[aria-label=Matches] pre", "private")
	s.lack(t, ".banner", "")
	s.open(t, admin.URL+"/topics/payroll")
	refusedFor("limited to the topics orders*")

	use(adminToken)
	s.see(t, ".heading button", "Empty")

	rig.Must(t, os.WriteFile(file, []byte(others), 0o600))
	node.Signal(t, syscall.SIGHUP)
	node.WithToken(adminToken).Await(t, "/access", rig.Object{"token": rig.Absent})
	s.click(t, ".tabs a", "Nodes")
	s.see(t, ".tools", "Token refused")
	refusedFor("not known")
	s.snap(t, "token-refused")
}
