package rig

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"

	"github.com/millrace/millrace/pkg/testcert"
)

// An AuthServer answers nsqd's questions about secrets: 403 for all but those
// that it has been given an answer for.
type AuthServer struct {
	Addr string // host:port

	mu       sync.Mutex
	answers  map[string]string
	requests []AuthRequest
}

// An AuthRequest is one question from nsqd.
type AuthRequest struct {
	Method, Path string
	Header       http.Header
	Params       url.Values // from the query of a GET, or the body of a POST
}

// StartAuthServer starts a server that stops with the test. It speaks HTTPS
// with a certificate, plain HTTP with nil.
func StartAuthServer(t testing.TB, cert *testcert.Cert) *AuthServer {
	s := &AuthServer{answers: make(map[string]string)}
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // tests provoke failed handshakes
	if cert == nil {
		server.Start()
	} else {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{cert.Pair}}
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	s.Addr = server.Listener.Addr().String()
	return s
}

// Flag returns the flag that points nsqd at a plain HTTP server.
func (s *AuthServer) Flag() string { return "--auth-http-address=" + s.Addr }

// Grant returns an authorization for topics and channels that match two regexps.
func Grant(topic, channel string, permissions ...string) Object {
	return Object{"topic": topic, "channels": []string{channel}, "permissions": permissions}
}

// Allow gives a secret these grants for an hour, with itself as its identity.
func (s *AuthServer) Allow(secret string, grants ...Object) {
	s.Answer(secret, Object{"ttl": 3600, "identity": secret, "authorizations": grants}.String())
}

// Answer sets the body that is sent for a secret, with status 200.
func (s *AuthServer) Answer(secret, body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[secret] = body
}

// Requests returns the questions so far, oldest first.
func (s *AuthServer) Requests() []AuthRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *AuthServer) serve(w http.ResponseWriter, r *http.Request) {
	params := r.URL.Query()
	if r.Method == http.MethodPost {
		if err := json.NewDecoder(r.Body).Decode(&params); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, AuthRequest{r.Method, r.URL.Path, r.Header, params})
	answer, ok := s.answers[params.Get("secret")]
	if !ok {
		http.Error(w, "unknown secret", http.StatusForbidden)
		return
	}
	_, _ = io.WriteString(w, answer) // nsqd may have given up
}
