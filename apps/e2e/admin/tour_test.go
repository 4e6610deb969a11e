package admin

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/millrace/millrace/apps/internal/rig"
)

var screenshots = os.Getenv("NSQADMIN_SCREENSHOTS")

// stuckAfter is short for a test, and long enough in screenshots that a busy
// channel is not stuck.
func stuckAfter() string {
	if screenshots != "" {
		return "--stuck-after=55s"
	}
	return "--stuck-after=1s"
}

// tour visits every page at a phone's width, where none may scroll sideways.
func (s *scene) tour(t *testing.T) {
	s.load(t, s.url+"/topics/orders/billing")
	if screenshots != "" {
		s.open(t, s.url+"/")
		s.traffic(t)
	}
	s.do(t, chromedp.EmulateViewport(390, 800))
	defer s.do(t, chromedp.EmulateViewport(1280, 900))
	for _, page := range []struct{ name, path, text string }{
		{"overview", "/", "Stuck messages"},
		{"topics", "/topics", "billing"},
		{"topic", "/topics/payments", "ledger"},
		{"topic-messages", "/topics/payments?tab=messages", "p-1842"},
		{"topic-nodes", "/topics/payments?tab=nodes", "Remove"},
		{"topic-policy", "/topics/payments?tab=policy", "24h"},
		{"channel", "/topics/orders/billing", "billing-7"},
		{"channel-dead", "/topics/payments/ledger?tab=dead", "p-1907"},
		{"channel-nodes", "/topics/orders/billing?tab=nodes", "Timed out"},
		{"nodes", "/nodes", "Alive"},
		{"node", "/nodes/" + name(t, s.cluster.Nodes[1]), "billing"},
		{"lookup", "/lookup", "Answering"},
		{"counter", "/counter", "messages have reached"},
		{"policies", "/policies", "max_attempts"},
	} {
		s.open(t, s.url+page.path)
		s.see(t, "main", page.text)
		s.until(t, `() => document.documentElement.scrollWidth <= innerWidth`)
		s.snap(t, page.name)
	}
	s.click(t, "main button[aria-label='Edit payments / *']", "")
	s.snap(t, "dialog")
	s.click(t, "dialog button", "Cancel")
}

// stock shows a stock node, which has none of Millrace's routes.
func (s *scene) stock(t *testing.T) {
	node := rig.Stock.NSQD(t, "--e2e-processing-latency-percentile=0.99")
	node.Create(t, "orders", "billing")
	node.Publish(t, "orders", "one")
	admin := patientAdmin(t, "--nsqd-http-address="+node.HTTP)
	defer s.do(t, chromedp.Navigate("about:blank")) // this nsqadmin ends with the step
	s.load(t, admin.URL)
	s.click(t, ".problems a", "it holds 1 message, and no consumer")
	s.click(t, ".tabs a", "Messages")
	s.see(t, ".banner", "stock NSQ lacks it")
	s.click(t, ".tabs a", "Nodes")
	s.click(t, "td a", name(t, node))
	s.see(t, ".tiles", "NSQ 1.")
	s.snap(t, "stock")
	s.open(t, admin.URL+"/topics/orders/billing")
	s.click(t, "main button", "Empty")
	s.confirm(t, "Empty", "Done")
	node.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 0})
}

// snap saves the page in both themes and on a phone, if screenshots are wanted.
func (s *scene) snap(t *testing.T, page string) {
	if screenshots == "" {
		return
	}
	for _, look := range []struct {
		name, theme string
		width       int64
	}{{"light", "light", 1280}, {"dark", "dark", 1280}, {"phone", "light", 390}, {"phone-dark", "dark", 390}} {
		s.do(t, chromedp.EmulateViewport(look.width, 800))
		s.until(t, `theme => (document.documentElement.dataset.theme = theme) === theme`, look.theme)
		ctx, cancel := context.WithTimeout(s.ctx, browserStart)
		png, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
		cancel()
		rig.Must(t, err)
		rig.Must(t, os.WriteFile(filepath.Join(screenshots, page+"-"+look.name+".png"), png, 0o644))
	}
}

// traffic publishes a wave of clicks for a minute, to a channel that keeps up
// and to one that is limited.
func (s *scene) traffic(t *testing.T) {
	s.cluster.Nodes[0].Put(t, "/policy?topic=clicks&channel=warehouse", `{"rate":320}`).OK()
	config := rig.Config()
	config.MaxInFlight = 200
	for _, node := range s.cluster.Nodes {
		node.Create(t, "clicks", "analytics", "warehouse")
		node.Consume(t, "clicks", "analytics", config)
		node.Consume(t, "clicks", "warehouse", config)
	}
	for start, sent := time.Now(), 0; time.Since(start) < 56*time.Second; time.Sleep(200 * time.Millisecond) {
		seconds := time.Since(start).Seconds()
		due := int(400*seconds + 3000*(1-math.Cos(seconds/11)) + 200*math.Sin(seconds/2))
		for _, node := range s.cluster.Nodes {
			node.Publish(t, "clicks", slices.Repeat([]string{`{"page":"/pricing"}`}, max(1, due-sent))...)
		}
		sent = due
	}
	s.snap(t, "busy")
}
