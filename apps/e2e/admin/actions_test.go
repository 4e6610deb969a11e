package admin

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// An operator makes changes in a browser, while two nodes change too.
type operator struct {
	*browser
	a, b, lookupd, admin *rig.Daemon
}

func TestUIActions(t *testing.T) {
	chromium := findChromium(t)
	t.Parallel()
	// The nodes also register as NSQ's do, so they stay listed while they are frozen.
	c := rig.StartCluster(t, 1, 0)
	for range 2 {
		c.AddNode(t, launch.Config{Args: []string{"--lookupd-tcp-address=" + c.Lookupds[0].TCP}})
	}
	c.Settle(t)
	o := &operator{a: c.Nodes[0], b: c.Nodes[1], lookupd: c.Lookupds[0], admin: startAdmin(t, c.Lookupds[0])}
	for _, node := range c.Nodes {
		node.Create(t, "orders", "billing")
	}
	o.browser = startBrowser(t, chromium)
	o.do(t, chromedp.EmulateViewport(1366, 650))
	o.load(t, o.admin.URL+"/")

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"makes a topic that can be opened", o.create},
		{"does not delete messages for a name", o.deleteName},
		{"never skips a seek's preview", o.seek},
		{"reads a policy's fields as they are typed", o.typePolicy},
		{"neither merges nor revives a policy", o.stalePolicy},
		{"shows no Done for a dead letter that is gone", o.redriveGone},
		{"asks again when a node is lost", o.loseNode},
		{"asks again when a node returns", o.regainNode},
		{"offers no Cancel for a save that is under way", o.slowSave},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
	rig.Must(t, o.fault())
}

// press presses the dialog's main button.
func (o *operator) press(t *testing.T, button string) {
	t.Helper()
	o.click(t, "dialog[open] button.primary", button)
}

func (o *operator) create(t *testing.T) {
	o.open(t, o.admin.URL+"/topics")
	o.click(t, "main button", "New topic")
	o.fill(t, "topic", " fresh ")
	o.press(t, "Preview")
	o.confirm(t, "Create", o.b.HTTP+"Done")
	o.click(t, "main a", "fresh")
	o.click(t, "main button", "Empty")
	o.see(t, "[aria-label=Preview] tr", o.a.HTTP+"Nothing to do")
	o.until(t, `() => { history.back(); return true; }`)
	o.until(t, `() => !document.querySelector('dialog[open]')`)
}

func (o *operator) deleteName(t *testing.T) {
	o.lookupd.Create(t, "idle")
	o.open(t, o.admin.URL+"/lookup")
	o.click(t, "[aria-label='Delete idle']", "")
	o.see(t, "dialog .preview", "only the name is deleted")
	o.a.Publish(t, "idle", "precious")
	o.press(t, "Delete")
	o.see(t, "dialog footer", "Nothing was done")
	o.see(t, "dialog .preview", "with 1 unfinished message")
	o.click(t, "dialog button", "Cancel")
	o.a.Topic(t, "idle").Expect(t, rig.Object{"depth": 1})
}

func (o *operator) seek(t *testing.T) {
	o.a.Publish(t, "orders", "one", "two")
	o.open(t, o.admin.URL+"/topics/orders/billing")
	o.click(t, "main button", "Seek")
	o.fill(t, "position", "newest")
	o.with(t, "dialog [name=position]", "", "e.focus()")
	for range 2 {
		o.do(t, chromedp.KeyEvent(kb.Enter))
		o.see(t, "dialog .preview", "skips 2 unfinished messages")
		o.see(t, "dialog button.primary", "Seek")
	}
	o.click(t, "dialog button", "Cancel")
	o.a.Channel(t, "orders", "billing").Expect(t, rig.Object{"depth": 2})
}

// newPolicy opens the form, and fills in pairs of fields and values.
func (o *operator) newPolicy(t *testing.T, kind string, pairs ...string) {
	t.Helper()
	o.open(t, o.admin.URL+"/policies")
	o.click(t, "main button", "New "+kind+" policy")
	for i := 0; i < len(pairs); i += 2 {
		o.fill(t, pairs[i], pairs[i+1])
	}
	o.press(t, "Preview")
}

func (o *operator) typePolicy(t *testing.T) {
	o.newPolicy(t, "channel", "topic", "eu*", "channel", "*", "bind", `["eu.*"]`, "forward_to", "no such name")
	o.see(t, "dialog [role=alert]", "want a topic name")
	o.until(t, `() => document.activeElement.name === 'forward_to' &&
		document.activeElement.getBoundingClientRect().bottom <= document.querySelector('dialog form > footer').getBoundingClientRect().top`)
	o.fill(t, "forward_to", "none")
	o.press(t, "Preview")
	o.confirm(t, "Save", "Done")
	const route = "/policy?topic=eu*&channel=*"
	o.b.Get(t, route).JSON().Expect(t, rig.Object{"policies": []rig.Object{{"fields": rig.Object{"bind": rig.Set{"eu.*"}, "forward_to": ""}}}})

	o.click(t, "[aria-label='Edit eu* / *']", "")
	o.fill(t, "bind", "[]")
	o.press(t, "Preview")
	o.confirm(t, "Save", "Done")
	o.b.Get(t, route).JSON().Expect(t, rig.Object{"policies": []rig.Object{{"fields": rig.Object{"bind": rig.Set{}}}}})
	o.admin.AwaitLog(t, `bind: [\"eu.*\"] -> []`)
}

func (o *operator) stalePolicy(t *testing.T) {
	o.a.Put(t, "/policy?topic=logs", `{"retention":"1h"}`).OK()
	o.newPolicy(t, "topic", "topic", "logs", "retention", "2h")
	o.see(t, "dialog [role=alert]", "there is a policy for logs already")
	o.click(t, "dialog button", "Cancel")

	o.click(t, "[aria-label='Edit logs']", "")
	o.fill(t, "retention", "3h")
	o.press(t, "Preview")
	o.see(t, "[aria-label=Changes] tr", "retention1h3h")
	o.a.Do(t, "DELETE", "/policy?topic=logs", "").OK()
	o.press(t, "Save")
	o.see(t, "dialog [role=alert]", "has been deleted meanwhile")
	o.click(t, "dialog button", "Cancel")
	o.a.Get(t, "/policy?topic=logs").JSON().Expect(t, rig.Object{"policies": rig.Set{}})
}

func (o *operator) redriveGone(t *testing.T) {
	o.a.Put(t, "/policy?topic=jobs&channel=*", `{"max_attempts":1}`).OK()
	bury(t, o.a, "jobs", "worker", "j-1")
	o.open(t, o.admin.URL+"/topics/jobs/worker?tab=dead")
	o.click(t, "main button", "Redrive all")
	o.see(t, "dialog .preview", "gives 1 dead letter back")
	o.a.Post(t, "/channel/redrive?topic=jobs&channel=worker&discard=true", "").OK()
	o.press(t, "Redrive")
	o.see(t, "dialog .result", o.a.HTTP+"Nothing to do")
	o.until(t, `() => !document.querySelector('dialog .good')`)
	o.click(t, "dialog button", "Close")
}

func (o *operator) loseNode(t *testing.T) {
	o.b.Publish(t, "orders", rig.Bodies(900)...)
	o.open(t, o.admin.URL+"/topics/orders/billing")
	o.click(t, "main button", "Pause")
	o.see(t, "[aria-label=Preview] tr", o.b.HTTP+"Ready")
	o.b.Kill()
	o.press(t, "Pause")
	o.see(t, "dialog footer", o.b.HTTP+" has stopped answering")
	o.see(t, "[aria-label=Preview] tr", o.b.HTTP+"Missing")
	o.a.Channel(t, "orders", "billing").Expect(t, rig.Object{"paused": false})
	o.confirm(t, "Pause", o.b.HTTP+"Not reachedIt gets the change when it is back")
}

func (o *operator) regainNode(t *testing.T) {
	o.click(t, "main button", "Empty")
	o.see(t, "dialog .preview", "2 on 1 node")
	o.b.Restart(t)
	o.b.AwaitChannel(t, "orders", "billing", rig.Object{"paused": true})
	o.lookupd.AwaitNodes(t, o.a, o.b)
	o.press(t, "Empty")
	o.see(t, "dialog footer", o.b.HTTP+" is back")
	o.see(t, "dialog .preview", "902 on 2 nodes")
	o.b.Channel(t, "orders", "billing").Expect(t, rig.Object{"depth": 900})
	o.b.Publish(t, "orders", "late")
	o.confirm(t, "Empty", "900 messages dropped")
	o.b.Channel(t, "orders", "billing").Expect(t, rig.Object{"depth": 1})
}

func (o *operator) slowSave(t *testing.T) {
	o.newPolicy(t, "topic", "topic", "slow", "retention", "1h")
	o.see(t, "dialog button.primary", "Save")
	rig.Must(t, o.b.Process.Freeze())
	o.press(t, "Save")
	o.see(t, "dialog footer", "too late to cancel")
	o.until(t, `() => [...document.querySelectorAll('dialog footer button')].every(button => button.disabled)`)
	o.do(t, chromedp.KeyEvent(kb.Escape))
	rig.Must(t, o.b.Process.Thaw())
	o.see(t, "dialog[open] .result", o.a.HTTP+"Done")
}

func TestPlansKeepToTheCallersAccess(t *testing.T) {
	t.Parallel()
	node := startNode(t)
	admin := startAdmin(t, node) // the node stands in for a lookupd
	remote := admin.WithHeader("X-Forwarded-For", "192.0.2.7")
	const target = `{"topic":"orders","channel":"billing","position":"newest"}`

	// Who may not write policies still has NSQ's pause, and is told what that lacks.
	plan := remote.Post(t, "/api/plan/pause", target).JSON().Object("plan")
	if warnings := plan.Strings("warnings"); len(warnings) != 1 || !strings.Contains(warnings[0], "will not hold") {
		t.Errorf("the warnings are %q", warnings)
	}
	remote.Post(t, "/api/apply/pause", plan.String()).JSON().Expect(t, rig.Object{"results": []rig.Object{{"status": "done"}}, "edits": rig.Absent})

	seek := admin.Post(t, "/api/plan/seek", target).JSON().Object("plan").String()
	remote.Post(t, "/api/apply/seek", seek).Fails(403, "FORBIDDEN")
	remote.Post(t, "/api/apply/pause", seek).Fails(400, "INVALID_ACTION")

	// It is no lookupd, whose delete would take no bound.
	plan = remote.Post(t, "/api/plan/delete", target).JSON().Object("plan")
	plan.Expect(t, rig.Object{"steps": []rig.Object{{"loses": 1, "lookupd": rig.Absent}}})
	node.Publish(t, "orders", "later")
	remote.Post(t, "/api/apply/delete", plan.String()).JSON().Expect(t, rig.Object{"outdated": rig.Set{name(t, node) + " has got more messages."}})
	node.Channel(t, "orders", "billing").Expect(t, rig.Object{"paused": true, "depth": 2})
}
