package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

func testRouter() *Router {
	rt := NewRouter(nil, nil)
	rt.Handle("GET", "/params", Open, func(w http.ResponseWriter, r *Request) error {
		topic, channel, nameErr := r.TopicChannel()
		n, intErr := r.Int("max", 1, 1, 10)
		d, durationErr := r.Duration("wait", 0, time.Minute)
		b, boolErr := r.Bool("force", false)
		if err := cmp.Or(nameErr, intErr, durationErr, boolErr); err != nil {
			return err
		}
		return JSON(w, []any{topic, channel, n, d.String(), b})
	})
	rt.Handle("POST", "/empty", Open, func(http.ResponseWriter, *Request) error { return nil })
	rt.Handle("GET", "/fail", Open, func(http.ResponseWriter, *Request) error { return errors.New("private") })
	rt.Handle("GET", "/panic", Open, func(http.ResponseWriter, *Request) error { panic("private") })
	rt.Handle("GET", "/guarded", Browse, func(w http.ResponseWriter, _ *Request) error { return Text(w, "private") })
	config := Config(map[string]Setting{
		"log_level": LogLevelSetting(new(slog.LevelVar)),
		"name":      {Get: func() any { return "bare" }},
	}, 8)
	rt.Handle("GET", "/config/:key", NSQAdmin, config)
	rt.Handle("PUT", "/config/:key", NSQAdmin, config)
	rt.MountProfiles()
	return rt
}

func TestConventions(t *testing.T) {
	rt := testRouter()
	for _, tc := range []struct {
		call   string // method, URL and body
		status int
		want   string // the reply, or its start if it ends in a comma
	}{
		{"GET /params?topic=a&topic=b&channel=c%23ephemeral", 200, `["a","c#ephemeral",1,"0s",false]`},
		{"GET /params?topic=a&channel=c&max=10&wait=1m&force=1", 200, `["a","c",10,"1m0s",true]`},
		{"GET /params", 400, `{"message":"MISSING_ARG_TOPIC"}`},
		{"GET /params?topic=", 400, `{"message":"INVALID_ARG_TOPIC",`},
		{"GET /params?topic=a", 400, `{"message":"MISSING_ARG_CHANNEL"}`},
		{"GET /params?topic=a&channel=c&max=11", 400, `{"message":"INVALID_ARG_MAX","detail":"max is \"11\": want a whole number from 1 to 10"}`},
		{"GET /params?topic=a&channel=c&wait=5", 400, `{"message":"INVALID_ARG_WAIT",`},
		{"GET /params?topic=a&channel=c&force=yes", 400, `{"message":"INVALID_ARG_FORCE",`},
		{"GET /params?topic=%zz", 400, `{"message":"INVALID_REQUEST",`},
		{"POST /empty", 200, ""},
		{"GET /empty", 405, `{"message":"METHOD_NOT_ALLOWED"}`},
		{"GET /nowhere", 404, `{"message":"NOT_FOUND"}`},
		{"GET /fail", 500, `{"message":"INTERNAL_ERROR"}`},
		{"GET /panic", 500, `{"message":"INTERNAL_ERROR"}`},
		{"GET /guarded", 403, `{"message":"FORBIDDEN",`},
		{"GET /config/name", 200, "bare"},
		{"GET /config/log_level", 200, "2"},
		{"PUT /config/log_level FATAL", 200, "5"},
		{"PUT /config/log_level loud", 400, `{"message":"INVALID_VALUE",`},
		{"PUT /config/log_level", 413, `{"message":"INVALID_VALUE",`},
		{"PUT /config/log_level 123456789", 413, `{"message":"INVALID_VALUE",`},
		{"PUT /config/name x", 400, `{"message":"INVALID_OPTION",`},
		{"GET /config/other", 400, `{"message":"INVALID_OPTION",`},
	} {
		parts := append(strings.Fields(tc.call), "")
		w := httptest.NewRecorder()
		// A body of unknown length, as when it is chunked.
		rt.ServeHTTP(w, httptest.NewRequest(parts[0], parts[1], io.MultiReader(strings.NewReader(parts[2]))))
		got := w.Body.String()
		if strings.HasSuffix(tc.want, ",") {
			got = got[:min(len(got), len(tc.want))]
		}
		if w.Code != tc.status || got != tc.want || w.Header().Get("X-NSQ-Content-Type") != "nsq; version=1.0" {
			t.Errorf("%s: got %d %s %v", tc.call, w.Code, w.Body, w.Header())
		}
	}
}

func TestRepliesOutsideTheAPI(t *testing.T) {
	rt := testRouter()
	for _, tc := range []struct {
		method, path  string
		status        int
		header, value string
	}{
		{"OPTIONS", "/empty", 200, "Allow", "OPTIONS, POST"},
		{"HEAD", "/params", 405, "Allow", "GET, OPTIONS"},
		{"GET", "/Params/", 301, "Location", "/params"},
		{"POST", "/empty/", 307, "Location", "/empty"},
		{"GET", "/debug/pprof", 200, "X-NSQ-Content-Type", ""},
		{"GET", "/debug/pprof/", 200, "X-NSQ-Content-Type", ""},
		{"GET", "/debug/pprof/threadcreate", 200, "X-NSQ-Content-Type", ""},
	} {
		w := httptest.NewRecorder()
		rt.ServeHTTP(w, httptest.NewRequest(tc.method, tc.path, nil))
		if w.Code != tc.status || w.Header().Get(tc.header) != tc.value {
			t.Errorf("%s %s: got %d %v", tc.method, tc.path, w.Code, w.Header())
		}
	}
}

func TestAdminActionsAreLoggedByTokenName(t *testing.T) {
	var log bytes.Buffer
	rt := NewRouter(newGuard(t, GuardOptions{TokenFile: tokenFile(t)}), slog.New(slog.NewTextHandler(&log, nil)))
	rt.Handle("POST", "/x", Admin, func(w http.ResponseWriter, r *Request) error { return Text(w, r.Caller) })

	w := httptest.NewRecorder()
	rt.ServeHTTP(w, request(remotePeer, ""))
	if w.Code != 401 || w.Header().Get("WWW-Authenticate") != "Bearer" || log.Len() != 0 {
		t.Errorf("without a token: %d %v, logged %q", w.Code, w.Header(), &log)
	}
	w = httptest.NewRecorder()
	rt.ServeHTTP(w, request(remotePeer, "a"))
	if w.Body.String() != "ops" || !strings.Contains(log.String(), `url="/x?topic=t&channel=c" remote=`+remotePeer+" token=ops") {
		t.Errorf("with one: %s, logged %q", w.Body, &log)
	}
	if got := rt.Routes(); !slices.Equal(got, []Route{{"POST", "/x"}}) {
		t.Errorf("routes: %v", got)
	}
}

func TestARouteNeedsAClass(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("it was registered")
		}
	}()
	NewRouter(nil, nil).Mount("GET", "/x", 0, http.NotFoundHandler())
}
