package admin

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// TestNSQAPI runs NSQ's routes against stock daemons as well as Millrace's.
func TestNSQAPI(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		lookupd := kit.Lookupd(t)
		a, b := kit.NSQD(t, "--lookupd-tcp-address="+lookupd.TCP), kit.NSQD(t, "--lookupd-tcp-address="+lookupd.TCP)
		admin := startAdmin(t, lookupd)
		for _, node := range []*rig.Daemon{a, b} {
			node.Create(t, "orders", "billing")
			node.Publish(t, "orders", "one", "two")
		}
		a.Subscribe(t, "orders", "billing", 1).Message()

		admin.Await(t, "/api/topics/orders/billing", rig.Object{
			"message": "", "node": "*", "topic_name": "orders", "channel_name": "billing", "depth": 3, "memory_depth": 3,
			"in_flight_count": 1, "client_count": 1, "clients": []rig.Object{{"node": name(t, a), "connected": rig.AnyNumber}},
		})
		admin.Get(t, "/api/topics/orders").JSON().Expect(t, rig.Object{"message_count": 4, "channels": []rig.Object{{"depth": 3}}})
		admin.Get(t, "/api/topics").JSON().Expect(t, rig.Object{"topics": rig.Set{"orders"}})
		admin.Get(t, "/api/nodes/"+name(t, a)).JSON().Expect(t, rig.Object{"total_messages": 2, "total_clients": 1})
		admin.Get(t, "/api/counter").JSON().Object("stats").Expect(t, rig.Object{"orders:billing:" + name(t, b): rig.Object{"message_count": 2}})
		listed := rig.Object{"out_of_date": false, "topics": []rig.Object{{"topic": "orders", "tombstoned": false}}}
		admin.Get(t, "/api/nodes").JSON().Expect(t, rig.Object{"nodes": []rig.Object{listed, listed}})
		admin.Await(t, "/api/live", rig.Object{"total": rig.Object{"backlog": 4}})

		admin.Get(t, "/api/topics/orders/nobody").Fails(404, "CHANNEL_NOT_FOUND")
		admin.Get(t, "/api/topics/nothing").Fails(502, "UPSTREAM_ERROR: no node has the topic nothing")
		admin.Get(t, "/api/nodes/"+lookupd.HTTP).Fails(404, "NODE_NOT_FOUND")
		admin.Post(t, "/api/topics/orders", `{"action":"delete"}`).Fails(400, "INVALID_ACTION")
		admin.Post(t, "/api/topics", `{"topic":"a","channel":"b c"}`).Fails(400, "INVALID_CHANNEL")
		admin.Do(t, "DELETE", "/api/topics/*", "").Fails(400, "INVALID_TOPIC")

		done := rig.Object{"status": "done"}
		for _, action := range []string{"pause", "empty"} {
			admin.Post(t, "/api/topics/orders/billing", `{"action":"`+action+`"}`).JSON().Expect(t, rig.Object{"message": "", "results": []rig.Object{done, done}})
		}
		b.AwaitChannel(t, "orders", "billing", rig.Object{"paused": true, "depth": 0})

		admin.Post(t, "/api/topics", `{"topic":"later","channel":"audit"}`).OK()
		admin.Get(t, "/api/topics?inactive=true").JSON().Expect(t, rig.Object{"topics": rig.Object{"later": rig.Set{"audit"}, "orders": rig.Absent}})

		admin.Do(t, "DELETE", "/api/nodes/"+name(t, b), `{"topic":"orders"}`).OK()
		b.AwaitTopic(t, "orders", nil)
		admin.Do(t, "DELETE", "/api/topics/orders", "").OK()
		a.AwaitTopic(t, "orders", nil)
	})
}

func TestDirectModeOverRequiredTLS(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		node := kit.Start(t, "nsqd", launch.Config{
			Host: "127.0.0.1", // as in the certificate
			Args: ca.Flags(t, "--tls-required=true", "--tls-client-auth-policy=require-verify"),
		})
		cert := ca.Issue(t, "nsqadmin")
		admin := patientAdmin(t, "--nsqd-http-address="+node.HTTP, "--http-client-tls-root-ca-file="+ca.CertFile,
			"--http-client-tls-cert="+cert.CertFile, "--http-client-tls-key="+cert.KeyFile)

		admin.Post(t, "/api/topics", `{"topic":"..","channel":"."}`).JSON().Expect(t, rig.Object{"message": ""})
		admin.Get(t, "/api/topics/~../~.").JSON().Expect(t, rig.Object{"topic_name": "..", "channel_name": "."})
		if kit == rig.Stock {
			admin.Post(t, "/api/seek", `{"topic":"..","channel":".","to":"oldest"}`).JSON().Expect(t, rig.Object{"results": []rig.Object{{"status": "failed"}}})
		}
	})
}

func TestLogIsPagedAcrossNodes(t *testing.T) {
	t.Parallel()
	nodes := []*rig.Daemon{rig.Millrace.NSQD(t), rig.Millrace.NSQD(t)}
	admin := patientAdmin(t, "--nsqd-http-address="+nodes[0].HTTP, "--nsqd-http-address="+nodes[1].HTTP)
	bodies := rig.Bodies(7)
	for i, body := range bodies {
		nodes[i%2].Publish(t, "orders", body)
	}
	var got []string
	next := ""
	for range 4 {
		page := admin.Get(t, "/api/messages?topic=orders&limit=3&after="+url.QueryEscape(next)).JSON()
		for _, m := range page.List("messages") {
			got = append(got, m.Text("body"))
		}
		next = page.Text("next")
	}
	rig.ExpectSame(t, got, bodies)

	admin.Get(t, "/api/messages?topic=orders&from=seq:1").Fails(400, "INVALID_POSITION")
	admin.Post(t, "/api/redrive", `{"topic":"orders","channel":"c","discard":true}`).Fails(400, "INVALID_BODY")
}

func TestPolicyReachesNodesThatDoNotGossip(t *testing.T) {
	t.Parallel()
	a, b := rig.Millrace.NSQD(t), rig.Millrace.NSQD(t)
	admin := patientAdmin(t, "--nsqd-http-address="+a.HTTP, "--nsqd-http-address="+b.HTTP)
	admin.Put(t, "/api/policy?topic=o*", `{"retention":"soon"}`).Fails(400, "INVALID_POLICY")
	admin.Put(t, "/api/policy?topic=o*", `{"retention":"1h"}`).OK()
	admin.Get(t, "/api/policy?topic=orders").JSON().Expect(t, rig.Object{
		"differing": rig.Set{}, "effective": rig.Object{"retention": rig.Object{"value": "1h", "topic": "o*"}},
	})
	a.Put(t, "/policy?topic=orders", `{"retention":"2h"}`).OK()
	if differing := admin.Get(t, "/api/policy?topic=orders").JSON().Strings("differing"); len(differing) != 1 {
		t.Errorf("differing = %q, want one node", differing)
	}
}

func TestNotificationsGraphiteAndConfig(t *testing.T) {
	t.Parallel()
	events := make(chan string, 8)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); r.URL.Path == "/render" && user+password == "mesecret" {
			fmt.Fprint(w, `[{"datapoints":[[90,1],[null,2]]}]`)
			return
		}
		body, _ := io.ReadAll(r.Body)
		events <- string(body)
		w.WriteHeader(http.StatusBadGateway)
	}))
	t.Cleanup(mock.Close)
	lookupd := rig.Millrace.Lookupd(t)
	admin := startAdmin(t, lookupd, "--notification-http-endpoint="+mock.URL, "--proxy-graphite",
		"--graphite-url="+strings.Replace(mock.URL, "//", "//me:secret@", 1))

	admin.WithHeader("Authorization", "Basic YWxpY2U6cHc=").Post(t, "/api/topics", `{"topic":"orders","channel":"billing"}`).OK()
	for _, want := range []rig.Object{
		{"action": "create_topic", "topic": "orders", "channel": rig.Absent, "user": "alice", "url": admin.URL + "/api/topics"},
		{"action": "create_channel", "channel": "billing", "timestamp": rig.AnyNumber},
	} {
		select {
		case event := <-events:
			rig.ParseObject(t, event).Expect(t, want)
		case <-time.After(rig.Patience):
			t.Fatalf("no notification like %v", want)
		}
	}
	rig.Until(t, "the refused notifications are counted", func() bool {
		return strings.Contains(admin.Get(t, "/metrics").OK(), "nsq_admin_notifications_failed_total 2\n")
	})

	admin.Get(t, "/api/graphite?metric=rate&target=x").Is(`{"rate":"1.50"}`)
	admin.Get(t, "/api/graphite?metric=depth&target=x").Fails(400, "INVALID_ARG_METRIC")
	admin.Get(t, "/render?target=x").OK()
	for _, target := range []string{"/api/session", "/config/graphite_url"} {
		if body := admin.Get(t, target).OK(); strings.Contains(body, "secret") {
			t.Errorf("%s shows Graphite's password: %s", target, body)
		}
	}

	other := rig.Millrace.Lookupd(t)
	admin.Put(t, "/config/nsqlookupd_http_addresses", `["no port"]`).Fails(400, "INVALID_VALUE")
	admin.WithHeader("X-Forwarded-For", "192.0.2.7").Get(t, "/config/notification_http_endpoint").Fails(403, "FORBIDDEN")
	admin.WithHeader("X-Forwarded-For", "192.0.2.7").Put(t, "/config/nsqlookupd_http_addresses", `["`+other.HTTP+`"]`).Fails(403, "FORBIDDEN")
	admin.Put(t, "/config/nsqlookupd_http_addresses", `["`+other.HTTP+`"]`).OK()
	admin.Get(t, "/api/topics").JSON().Expect(t, rig.Object{"topics": rig.Set{}})
}
