package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// markup would leave a trace if the page took it for HTML.
const markup = `<img id="planted" src="x" onerror="window.planted = true"><b>bold</b>`

// A scene is a cluster with troubles, its nsqadmin and a browser.
type scene struct {
	*browser
	cluster *rig.Cluster
	url     string
}

func TestUI(t *testing.T) {
	chromium := findChromium(t)
	t.Parallel()
	// The nodes also register as NSQ's do, so they stay listed if a stalled machine makes gossip doubt them.
	c := rig.StartCluster(t, 1, 0)
	for range 2 {
		c.AddNode(t, launch.Config{Args: []string{
			"--lookupd-tcp-address=" + c.Lookupds[0].TCP, "--msg-timeout=15m", "--max-heartbeat-interval=10m",
		}})
	}
	c.Settle(t)
	s := &scene{cluster: c, url: startAdmin(t, c.Lookupds[0], "--base-path=/nsq", stuckAfter()).URL + "/nsq"}

	c.Nodes[0].Put(t, "/policy?topic=payments&channel=*", `{"max_attempts":1}`).OK()
	c.Nodes[0].Put(t, "/policy?topic=*", `{"retention":"24h"}`).OK()
	bury(t, c.Nodes[0], "payments", "ledger", `{"payment":"p-1842","amount":"19.90","currency":"EUR"}`)
	bury(t, c.Nodes[1], "payments", "ledger", markup, `{"payment":"p-1907","amount":null}`)
	s.hold(t)
	c.Lookupds[0].AwaitProducers(t, "payments", c.Nodes...)
	c.Lookupds[0].AwaitProducers(t, "orders", c.Nodes[1])
	s.browser = startBrowser(t, chromium)

	// Each step starts from the cluster as the last one left it.
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"draws every page", s.tour},
		{"finds a stuck channel and kicks the holder", s.kickHolder},
		{"shows HTML as text", s.showMarkup},
		{"redrives a chosen dead letter", s.redrive},
		{"edits a policy", s.editPolicy},
		{"previews a seek", s.seek},
		{"works by keyboard", s.pauseByKeyboard},
		{"shows what blocks a drain", s.drain},
		{"flags totals that lack a node", s.loseNode},
		{"asks for a token, and shows Graphite's graphs", s.tokenAndGraphite},
		{"works with stock NSQ", s.stock},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
	rig.Must(t, s.fault())
}

// hold makes a consumer of orders/billing that takes one message and never answers.
func (s *scene) hold(t *testing.T) {
	c := s.cluster.Nodes[1].Dial(t)
	c.Identify(rig.Object{"client_id": "billing-7", "user_agent": "go-nsq/1.1.0", "heartbeat_interval": 600_000})
	c.Sub("orders", "billing", 1)
	s.cluster.Nodes[1].Publish(t, "orders", `{"order":"o-1842"}`)
	c.Message()
}

func (s *scene) kickHolder(t *testing.T) {
	s.open(t, s.url+"/")
	s.click(t, ".problems a.critical[href$='/orders/billing']", "Stuck messages")
	s.see(t, "[aria-label='Oldest in flight'] tr", "billing-7")
	s.click(t, "[aria-label='Oldest in flight'] button", "Kick")
	s.confirm(t, "Kick", "1 message requeued")
	s.cluster.Nodes[1].AwaitChannel(t, "orders", "billing", rig.Object{"client_count": 0, "depth": 1})
}

func (s *scene) showMarkup(t *testing.T) {
	s.open(t, s.url+"/")
	s.click(t, ".problems a", "New dead letters")
	s.see(t, ".message pre", markup)
	s.until(t, `() => !document.querySelector('#planted, .message pre *') && !window.planted`)

	s.open(t, s.url+"/topics/"+url.PathEscape(markup))
	s.see(t, "h1", markup)
}

func (s *scene) redrive(t *testing.T) {
	s.open(t, s.url+"/topics/payments/ledger?tab=dead")
	s.with(t, "li.message", "p-1907", "e.querySelector('input').click()")
	s.click(t, "main button", "Redrive 1 chosen")
	s.confirm(t, "Redrive", "1 redriven")
	s.until(t, `() => document.querySelectorAll('li.message').length === 2`)

	s.click(t, ".tabs a", "Messages")
	s.see(t, ".message pre", "p-1907")
	s.cluster.Nodes[1].AwaitChannel(t, "payments", "ledger", rig.Object{"depth": 1})
	s.cluster.Nodes[0].AwaitChannel(t, "payments.ledger.dead", "held", rig.Object{"depth": 1})
}

func (s *scene) editPolicy(t *testing.T) {
	s.open(t, s.url+"/topics/payments/ledger?tab=policy")
	s.see(t, "tr", "max_attempts1Policy for payments / *")
	s.click(t, "main button", "Edit policy")
	s.fill(t, "max_attempts", "often")
	s.click(t, "dialog button.primary", "Preview")
	s.see(t, "dialog [role=alert]", "want a whole number")
	s.fill(t, "max_attempts", "4")
	s.click(t, "dialog button.primary", "Preview")
	s.confirm(t, "Save", "Done")
	s.see(t, "tr", "max_attempts4Policy for payments / ledger")
	for _, node := range s.cluster.Nodes {
		node.Await(t, "/policy?topic=payments&channel=ledger", rig.Object{"effective": rig.Object{"max_attempts": rig.Object{"value": 4}}})
	}
}

func (s *scene) seek(t *testing.T) {
	s.open(t, s.url+"/topics/payments/ledger")
	s.click(t, "main button", "Seek")
	s.fill(t, "position", "oldest")
	s.click(t, "dialog button.primary", "Preview")
	s.see(t, "[aria-label=Preview] td", "up to 1")
	s.cluster.Nodes[0].Channel(t, "payments", "ledger").Expect(t, rig.Object{"depth": 0})
	s.snap(t, "seek")
	s.confirm(t, "Seek", "To undo it")
	s.cluster.Nodes[0].AwaitChannel(t, "payments", "ledger", rig.Object{"depth": 1})
}

func (s *scene) pauseByKeyboard(t *testing.T) {
	s.open(t, s.url+"/topics/orders/billing")
	s.with(t, "main button", "Pause", "e.focus()")
	s.do(t, chromedp.KeyEvent(kb.Enter))
	s.see(t, "[aria-label=Preview]", name(t, s.cluster.Nodes[1]))
	s.see(t, "dialog :focus", "Cancel")
	s.do(t, chromedp.KeyEvent(kb.Tab))
	s.see(t, "dialog :focus", "Pause")
	s.do(t, chromedp.KeyEvent(kb.Enter))
	s.see(t, "dialog .result", "Done")
	s.click(t, "dialog button", "Close")
	s.see(t, "main :focus", "Resume")
	s.cluster.Nodes[1].AwaitChannel(t, "orders", "billing", rig.Object{"paused": true})
}

func (s *scene) drain(t *testing.T) {
	s.cluster.Nodes[1].Post(t, "/drain?exit=false", "").OK()
	s.open(t, s.url+"/")
	s.click(t, ".problems a", "Node draining")
	s.see(t, "[aria-label='What blocks the drain']", "orders / billing")
	s.snap(t, "drain")
}

func (s *scene) loseNode(t *testing.T) {
	s.open(t, s.url+"/")
	lost := name(t, s.cluster.Nodes[0])
	s.cluster.Nodes[0].Kill()
	s.see(t, ".problems a", "Node missing"+lost)
	s.see(t, ".banner", "These totals lack 1 node")
	s.snap(t, "missing")
}

func (s *scene) tokenAndGraphite(t *testing.T) {
	graphite := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("target") == "sumSeries(stats.gauges.nsq.*.topic.orders.depth)" {
			w.Header().Set("Content-Type", "image/svg+xml")
			fmt.Fprint(w, `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="240"/>`)
		}
	}))
	defer graphite.Close()
	tokens := "--token-file=" + rig.File(t, "tokens", "ops admin "+adminToken+"\n")
	admin := patientAdmin(t, "--nsqd-http-address="+startNode(t, tokens).HTTP, "--graphite-url="+graphite.URL)
	defer s.do(t, chromedp.Navigate("about:blank")) // this nsqadmin ends with the step

	s.load(t, admin.URL+"/topics/orders")
	s.until(t, `() => document.querySelector('img[alt=Depth]')?.naturalWidth === 800`)
	s.click(t, ".tabs a", "Messages")
	s.see(t, ".banner", "This needs a token")
	s.click(t, ".tools button", "Token")
	s.fill(t, "token", adminToken)
	s.click(t, "dialog button.primary", "Use token")
	s.see(t, ".message pre", "private")
}
