package admin

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/millrace/millrace/apps/internal/rig"
)

// pageThrough follows a route's next until a page is empty, and returns the bodies.
func pageThrough(t *testing.T, admin rig.API, target string) (bodies []string) {
	t.Helper()
	for next := ""; ; {
		page := admin.Get(t, target+"&after="+url.QueryEscape(next)).JSON()
		page.Expect(t, rig.Object{"message": ""})
		if len(page.List("messages")) == 0 {
			return bodies
		}
		for _, m := range page.List("messages") {
			bodies = append(bodies, m.Text("body"))
		}
		next = page.Text("next")
	}
}

// pageParts reads a topic that each of two nodes has in two parts.
func (s *workday) pageParts(t *testing.T) {
	nodes, bodies := s.cluster.Nodes[:2], rig.Bodies(14)
	var fifth time.Time
	for i, body := range bodies {
		switch i {
		case 4:
			fifth = time.Now()
		case 7:
			s.setPolicy(t, "topic=parted", "replicas", "3")
		}
		nodes[i%2].Publish(t, "parted", body)
	}
	s.cluster.Lookupds[0].AwaitProducers(t, "parted", nodes...)
	if parts := nodes[0].Topic(t, "parted").List("parts"); len(parts) != 2 {
		t.Fatalf("the topic has the parts %v, want two", parts)
	}
	rig.ExpectSame(t, pageThrough(t, s.admin.API, "/api/messages?topic=parted&limit=3"), bodies)
	rig.ExpectSame(t, pageThrough(t, s.admin.API, "/api/messages?topic=parted&limit=3&from="+fifth.UTC().Format(time.RFC3339Nano)), bodies[4:])
}

// reload loads the page again, as the browser's button would.
func (s *workday) reload(t *testing.T) {
	t.Helper()
	s.do(t, chromedp.Reload())
	s.see(t, "h1", "")
}

// firstIs waits until the list starts with a body.
func (s *workday) firstIs(t *testing.T, body string) {
	t.Helper()
	s.until(t, `body => document.querySelector('.message pre')?.textContent === body`, body)
}

func numbered(from, to int) (bodies []string) {
	for i := from; i < to; i++ {
		bodies = append(bodies, fmt.Sprint("n", i))
	}
	return bodies
}

func (s *workday) pageLog(t *testing.T) {
	a, b := s.cluster.Nodes[0], s.cluster.Nodes[1]
	a.Publish(t, "diary", numbered(0, 60)...)
	b.Publish(t, "diary", append(numbered(60, 110), "\x08\x01\x12\x02hi")...)
	s.cluster.Lookupds[0].AwaitProducers(t, "diary", a, b)

	s.open(t, s.url+"/topics/diary?tab=messages")
	s.click(t, "footer button", "Next")
	s.firstIs(t, "n50")
	s.click(t, "footer button", "Next")
	s.firstIs(t, "n100")
	s.see(t, ".message pre", "08 01 12 02 68 69")
	s.reload(t)
	s.firstIs(t, "n100")
	s.click(t, "footer button", "Previous")
	s.firstIs(t, "n50")

	// The time as it is shown, to the second, is a position.
	s.with(t, ".message .row", "", `document.querySelector('[name=from]').value = e.innerText.match(/\S+T\S+(Z|[+-]\d\d:\d\d)/)[0]`)
	s.submit(t)
	s.firstIs(t, "n0")
	id := b.Get(t, "/topic/messages?topic=diary&from=seq:3").JSON().List("messages")[0].Text("id")
	s.submit(t, "from", id, "node", name(t, b))
	s.firstIs(t, "n62")
}

func (s *workday) pageDeadLetters(t *testing.T) {
	s.setPolicy(t, "topic=jobs&channel=run", "max_attempts", "1")
	bury(t, s.cluster.Nodes[0], "jobs", "run", numbered(0, 53)...)
	s.open(t, s.url+"/topics/jobs/run?tab=dead")
	s.see(t, "footer", "1 to 50 of 53")
	s.click(t, "footer button", "Next")
	s.firstIs(t, "n50")
	bury(t, s.cluster.Nodes[1], "jobs", "run", "later")
	s.see(t, ".message pre", "later")
	s.see(t, "footer", "51 to 54 of 54")
	s.click(t, "footer button", "Previous")
	s.firstIs(t, "n0")
}
