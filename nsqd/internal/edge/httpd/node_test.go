package httpd

import (
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func TestAdministration(t *testing.T) {
	n := withChannel(t, "a")
	const text = "GET /stats?include_mem=0"
	for _, step := range []struct{ line, body, shows string }{
		{"POST /channel/pause" + onC, "", "*P [c "},
		{"POST /channel/unpause" + onC, "", "      [c                        ] depth: 1 "},
		{"POST /channel/empty" + onC, "", "      [c                        ] depth: 0 "},
		{"POST /topic/pause?topic=t", "", "*P [t "},
		{"POST /pub?topic=t", "b", "*P [t              ] depth: 1 "},
		{"POST /topic/empty?topic=t", "", "*P [t              ] depth: 0 "},
		{"POST /topic/unpause?topic=t", "", "   [t "},
		{"POST /channel/delete" + onC, "", "msgs: 2        e2e%: \n\nProducers"},
		{"POST /topic/delete?topic=t", "", "Health: OK\n\nTopics: None"},
	} {
		if reply := n.want(step.line, step.body, 200); reply != "" && step.body == "" {
			t.Errorf("%s: reply = %q, want none", step.line, reply)
		}
		n.want(text, "", 200, step.shows)
	}
}

func TestNodeRoutes(t *testing.T) {
	n := withChannel(t)
	n.want("GET /info", "", 200, `"version":"1.3.0"`, `"hostname":"h"`, `"tcp_port":4150`, `"start_time":1700000000`,
		`"max_heartbeat_interval":1000000000`, `"topology_zone":""`, `"millrace_version"`)
	n.want("GET /stats?format=json&include_mem=no", "", 200, `"memory":{`, `"clients":[]`)
	n.want("GET /stats?format=json&include_clients=false", "", 200, `"clients":null`)
	n.want("GET /metrics", "", 200, "nsq_channel_depth")
	n.want("POST /debug/freememory", "", 200)

	r := newRequest(t.Context(), "PUT /debug/setblockrate", "rate=0")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	expect(t, "rate in a form", n.serve(r), 200)

	w := n.serve(newRequest(t.Context(), "GET /ping", ""))
	if w.Body.String() != "OK" || w.Header().Get("X-NSQ-Content-Type") != "" {
		t.Errorf("/ping: got %q with %v", w.Body, w.Header())
	}
}

func TestDrain(t *testing.T) {
	n := withChannel(t, "a")
	const idle = `{"draining":false,"handover":false,"exit":false,"moved":0,"blockers":[]}`
	n.want("GET /drain", "", 200, idle)
	n.want("POST /drain", "", 200, `"draining":true,"handover":false,"exit":true`, `[{"topic":"t","messages":1,"reason":"no channel"}]`)
	n.want("POST /drain?handover=true&exit=false", "", 200, `"handover":true,"exit":false`)
	n.want("POST /pub?topic=t", "b", 503, "DRAINING")
	n.want("GET /ready", "", 503, "NOT_READY", "drain")
	n.want("GET /ping", "", 200)
	n.want("GET /stats?format=json", "", 200, `"health":"OK"`, `"draining":true`)
	n.messages(pullC+"&max=9", "a")
	n.want("DELETE /drain", "", 200, idle)
	n.want("GET /ready", "", 200, "OK")
}

func TestDiskTrouble(t *testing.T) {
	for _, tc := range []struct {
		name      string
		cause     error
		pub, ping int
	}{
		{"a full disk is alive", syscall.ENOSPC, 507, 200},
		{"a failing disk is not", syscall.EIO, 500, 500},
	} {
		synctest.Test(t, func(t *testing.T) { // the node forgets a failure with time
			t.Log(tc.name)
			fs := faultfs.New()
			n := newNode(t, setup{fs: fs})
			n.want("POST /pub?topic=t", "a", 200)
			fs.Fail(tc.cause, faultfs.Write)
			n.want("POST /pub?topic=t", "b", tc.pub)
			if reply := n.want("GET /ping", "", tc.ping); strings.HasPrefix(reply, "NOK - ") != (tc.ping == 500) {
				t.Errorf("/ping says %q", reply)
			}
			n.want("GET /ready", "", 503, "NOT_READY")
			n.want("GET /stats?format=json", "", 200, `"health":"NOK - `)
			n.messages("GET /topic/messages?topic=t", "a")
		})
	}
}

func TestClosedBroker(t *testing.T) {
	n := withChannel(t)
	if err := n.Broker.Close(); err != nil {
		t.Fatal(err)
	}
	n.want("POST /pub?topic=t", "a", 503, "EXITING")
	n.want(pullC, "", 503, "EXITING")
}
