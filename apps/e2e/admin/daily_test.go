package admin

import (
	"cmp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// A workday is a scene whose cluster is large enough to replicate.
type workday struct {
	scene
	admin *rig.Daemon
}

func TestUIDailyWork(t *testing.T) {
	chromium := findChromium(t)
	t.Parallel()
	c := rig.StartCluster(t, 1, 0)
	for range 3 {
		c.AddNode(t, launch.Config{Args: []string{"--lookupd-tcp-address=" + c.Lookupds[0].TCP, "--msg-timeout=15m", "--max-heartbeat-interval=10m"}})
	}
	c.Settle(t)
	s := &workday{admin: startAdmin(t, c.Lookupds[0], "--poll-interval=250ms")}
	s.scene = scene{browser: startBrowser(t, chromium), cluster: c, url: s.admin.URL}
	s.load(t, s.url)

	// Each step starts from the cluster as the last one left it.
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"pages through a topic in several parts", s.pageParts},
		{"keeps its place in a log", s.pageLog},
		{"pages through dead letters, and keeps up with them", s.pageDeadLetters},
		{"searches every node", s.search},
		{"cancels and erases what it has shown", s.cancel},
		{"fits long names on a phone", s.longNames},
		{"filters and unfolds inactive names", s.inactiveNames},
		{"has a page for an unknown address", s.unknownAddress},
		{"outlasts a failed look at the session", s.failedSession},
		{"believes only a token that is known", s.tokens},
		{"follows a failover", s.failover},
		{"drains a node", s.drainNode},
		{"says what is paused, and what messages wait for", s.pausesAndCauses},
		{"works with a stock node among the others", s.mixed},
		{"says what a volume without a leader puts out of reach", s.loseMajority},
		{"says which daemon is down", s.outages},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
	rig.Must(t, s.fault())
}

// setPolicy sets a policy, and waits until every node has it.
func (s *workday) setPolicy(t *testing.T, query, field, value string) {
	t.Helper()
	s.cluster.Nodes[0].Put(t, "/policy?"+query, `{"`+field+`":`+value+`}`).OK()
	for _, node := range s.cluster.Nodes {
		node.Await(t, "/policy?"+query, rig.Object{"effective": rig.Object{field: rig.Object{"topic": rig.AnyString}}})
	}
}

// submit fills in the page's form, with pairs of a field's name and its value, and sends it.
func (s *workday) submit(t *testing.T, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		s.with(t, "main form [name="+pairs[i]+"]", "", "e.value = value", pairs[i+1])
	}
	s.click(t, "main form button", "")
}

// lack waits until no element matches selector and holds text.
func (s *workday) lack(t *testing.T, selector, text string) {
	t.Helper()
	s.until(t, `(selector, text) => !document.querySelector('[aria-busy]') &&
		![...document.querySelectorAll(selector)].some(e => e.textContent.includes(text))`, selector, text)
}

// longNames visits the pages and dialogs at a phone's width, where no table may hide a figure.
func (s *workday) longNames(t *testing.T) {
	long := func(word string) string { return strings.Repeat(word, 64)[:64] }
	topic, channel, key := long("invoices_"), long("Warehouse"), strings.Repeat(long("customer0"), 3)
	node := s.cluster.Nodes[0]
	s.setPolicy(t, "topic="+topic, "replicas", "3")
	s.setPolicy(t, "topic="+topic+"&channel="+channel, "max_attempts", "1")
	node.Create(t, topic, channel, "audit")
	node.Publish(t, topic+"?key="+key+"&h.trace="+key, key)
	holder := node.Dial(t)
	holder.Identify(rig.Object{"client_id": long("worker"), "user_agent": long("agent/"), "heartbeat_interval": 600_000})
	holder.Sub(topic, channel, 1)
	holder.Req(holder.Message(), 0)
	node.Publish(t, topic+"?key="+key, "\x08\x96\x01\x12\x20"+key[:32], "waits")
	holder.Message()
	s.cluster.AwaitWhole(t)
	s.cluster.Lookupds[0].Post(t, "/channel/create?topic="+long("unused.")+"&channel="+channel, "").OK()

	s.do(t, chromedp.EmulateViewport(390, 800))
	defer s.do(t, chromedp.EmulateViewport(1280, 900))
	fits := func(page string) {
		t.Helper()
		s.snap(t, page) // which ends at a phone's width
		s.until(t, `() => [...document.querySelectorAll('html, nav, .stack, .card, .scroll')].every(e => e.scrollWidth <= e.clientWidth)`)
	}
	topicPage := "/topics/" + topic
	for _, page := range []struct{ name, path, text string }{
		{"overview", "/", channel},
		{"topics", "/topics", channel},
		{"topic", topicPage, "Whole"},
		{"topic-messages", topicPage + "?tab=messages", key},
		{"topic-search", topicPage + "?tab=search&key=" + key, "Died"},
		{"topic-nodes", topicPage + "?tab=nodes", "Remove"},
		{"topic-policy", topicPage + "?tab=policy", "Policy for " + topic},
		{"channel", topicPage + "/" + channel, "Oldest in flight"},
		{"channel-messages", topicPage + "/" + channel + "?tab=messages", "waits"},
		{"channel-dead", topicPage + "/" + channel + "?tab=dead", key},
		{"channel-nodes", topicPage + "/" + channel + "?tab=nodes", "Timed out"},
		{"channel-policy", topicPage + "/" + channel + "?tab=policy", "Policy for " + topic},
		{"nodes", "/nodes", "Alive"},
		{"node", "/nodes/" + name(t, node), channel},
		{"volumes", "/volumes", "Whole"},
		{"volume", "/volumes/" + volumeOf(t, node), topic},
		{"policies", "/policies", channel},
		{"lookup", "/lookup", channel},
		{"counter", "/counter", "messages have reached"},
	} {
		s.open(t, s.url+page.path)
		s.see(t, "main", page.text)
		fits("long-" + page.name)
	}
	for _, dialog := range []struct {
		name, path, button string
		shows              string // a selector, or for a form with a preview, nothing
	}{
		{"create", topicPage, "New channel", "input"},
		{"pause", topicPage, "Pause", ".preview"},
		{"delete", topicPage, "Delete", ".preview"},
		{"remove", topicPage + "?tab=nodes", "Remove", ".preview"},
		{"erase", topicPage + "?tab=search&key=" + key, "Erase all", ".preview"},
		{"empty", topicPage + "/" + channel, "Empty", ".preview"},
		{"seek", topicPage + "/" + channel, "Seek", ""},
		{"kick", topicPage + "/" + channel, "Kick", "p"},
		{"redrive", topicPage + "/" + channel + "?tab=dead", "Redrive all", ".preview"},
		{"policy", topicPage + "/" + channel + "?tab=policy", "Edit policy", "input"},
		{"delete-policy", "/policies", "Delete", ".preview"},
	} {
		s.open(t, s.url+dialog.path) // which closes the last
		s.click(t, "main button", dialog.button)
		if dialog.shows == "" {
			s.click(t, "dialog[open] button.primary", "Preview")
		}
		s.see(t, "dialog[open] "+cmp.Or(dialog.shows, ".preview"), "")
		fits("long-dialog-" + dialog.name)
	}
}
