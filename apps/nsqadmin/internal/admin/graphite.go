package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// maxGraph bounds an answer from Graphite.
const maxGraph = 16 << 20

// graphite is the Graphite that has nsqd's statsd figures. But for render, its
// methods take a nil receiver, which means that there is none.
type graphite struct {
	o      *Options
	url    *url.URL // of /render, with any credentials
	client *http.Client
}

// graphiteConfig is what the UI needs to name a graph.
type graphiteConfig struct {
	URL     string `json:"url"`
	Prefix  string `json:"prefix"`
	Counter string `json:"counter_format"`
	Gauge   string `json:"gauge_format"`
	Seconds int    `json:"interval_seconds"`
}

func newGraphite(o *Options, client *http.Client) *graphite {
	u, err := url.Parse(o.GraphiteURL)
	if o.GraphiteURL == "" || err != nil { // correct has removed a bad one
		return nil
	}
	return &graphite{o, u.JoinPath("render"), client}
}

// imageOrigin returns where browsers fetch graphs, unless that is nsqadmin.
func (g *graphite) imageOrigin() string {
	if g == nil || g.o.ProxyGraphite {
		return ""
	}
	return g.url.Scheme + "://" + g.url.Host
}

func (g *graphite) config() *graphiteConfig {
	if g == nil {
		return nil
	}
	public := url.URL{Scheme: g.url.Scheme, Host: g.url.Host, Path: g.url.Path}
	if g.o.ProxyGraphite {
		public = url.URL{Path: g.o.prefix() + "/render"}
	}
	return &graphiteConfig{public.String(), g.o.StatsdPrefix, g.o.CounterFormat, g.o.GaugeFormat, int(g.o.StatsdInterval.Seconds())}
}

// fetch asks /render. None of the caller's headers go along.
func (g *graphite) fetch(ctx context.Context, query string) (body []byte, contentType string, err error) {
	if g == nil {
		return nil, "", errors.New("nsqadmin was started without --graphite-url")
	}
	u := *g.url
	u.RawQuery = query
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, "", fleet.WithoutURL(err)
	}
	resp, err := g.client.Do(req)
	if err != nil {
		return nil, "", fleet.WithoutURL(err)
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxGraph))
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the answer has status %d", resp.StatusCode)
	}
	return body, resp.Header.Get("Content-Type"), err
}

// render passes on a graph. Whatever it holds may not run as nsqadmin's own page.
func (g *graphite) render(w http.ResponseWriter, r *httpapi.Request) error {
	body, contentType, err := g.fetch(r.Context(), r.URL.RawQuery)
	if err != nil {
		return upstreamError("Graphite: " + err.Error())
	}
	w.Header().Set("Content-Security-Policy", "default-src 'none'; sandbox")
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(body) // it fails only once the client has gone
	return nil
}

// rate returns a counter's last whole interval, per second.
func (g *graphite) rate(w http.ResponseWriter, r *httpapi.Request) error {
	if r.Query.Get("metric") != "rate" {
		return r.Invalid("metric", "want rate")
	}
	if r.Query.Get("target") == "" {
		return r.Invalid("target", "want the name of a series")
	}
	var seconds int
	if g != nil {
		seconds = g.config().Seconds
	}
	body, _, err := g.fetch(r.Context(), url.Values{
		"format": {"json"}, "target": {r.Query.Get("target")},
		"from": {fmt.Sprintf("-%dsec", 2*seconds)}, "until": {fmt.Sprintf("-%dsec", seconds)},
	}.Encode())
	var series []struct{ Datapoints [][2]*float64 }
	if err == nil {
		err = json.Unmarshal(body, &series)
	}
	if err != nil {
		return httpapi.Errorf(http.StatusInternalServerError, "INTERNAL_ERROR", "Graphite: %v", err)
	}
	rate := "N/A"
	if len(series) > 0 && len(series[0].Datapoints) > 0 {
		if count := series[0].Datapoints[0][0]; count != nil && *count >= 0 {
			rate = strconv.FormatFloat(*count/float64(seconds), 'f', 2, 64)
		}
	}
	return httpapi.JSON(w, map[string]string{"rate": rate})
}
