package features

import (
	"crypto/tls"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMetricsCountWhatClientsAreTold(t *testing.T) {
	t.Parallel()
	authority := rig.NewAuthority(t)
	node := rig.Millrace.NSQD(t, authority.Flags(t, "--auth-tokens", "--max-msg-size=10", "--token-file="+rig.File(t, "tokens", tokenLines))...)
	ops := node.WithToken("ops-secret")
	dial := func(secret string) *rig.Conn {
		conn := node.Dial(t)
		if secret != "" {
			conn.Auth(secret)
		}
		return conn
	}
	refused := func(secret, command, body, code string) {
		conn := dial(secret)
		conn.SendBody(command, body)
		conn.ExpectFatal(code)
	}

	ops.Create(t, "shop", "c")
	conn := dial("ops-secret")
	for _, id := range []string{"1", "1", "2"} {
		conn.Pub("shop?dedup="+id, "m")
	}
	ops.Publish(t, "shop?dedup=2", "m")
	conn.Sub("shop", "c", 1)
	first := conn.Message()
	conn.Send("RDY 0")
	conn.Fin(first)
	conn.Sync()
	ops.Post(t, "/channel/fin?topic=shop&channel=c&upto=newest", "").OK()

	refused("ops-secret", "PUB shop?to=nobody", "m", "E_NO_ROUTE")
	ops.Post(t, "/pub?topic=shop&to=nobody", "m").Fails(404, "NO_ROUTE")
	refused("ops-secret", "PUB shop", "far too long", "E_BAD_MESSAGE")
	ops.Post(t, "/pub?topic=shop", "far too long").Fails(413, "MSG_TOO_BIG")

	refused("", "PUB shop", "m", "E_AUTH_FIRST")
	refused("", "AUTH", "wrong", "E_AUTH_FAILED")
	refused("till-secret", "PUB payroll", "m", "E_UNAUTHORIZED")
	node.Post(t, "/pub?topic=shop", "m").Fails(401, "UNAUTHORIZED")
	node.WithToken("wrong").Post(t, "/pub?topic=shop", "m").Fails(401, "UNAUTHORIZED")
	node.WithToken("till-secret").Post(t, "/pub?topic=payroll", "m").Fails(403, "FORBIDDEN")

	config := authority.Client(nil)
	config.ServerName = "localhost"
	secure, err := tls.Dial("tcp", node.HTTPS, config)
	rig.Must(t, err)
	defer secure.Close()
	expires := secure.ConnectionState().PeerCertificates[0].NotAfter

	want := []string{
		`nsq_channel_finished_total{channel="c",topic="shop"} 2`,
		`nsq_topic_duplicates_total{topic="shop"} 2`,
		`nsq_publishes_refused_total{cause="no_route"} 2`,
		`nsq_publishes_refused_total{cause="invalid"} 2`,
		`nsq_publishes_refused_total{cause="disk_full"} 0`,
		`nsq_gossip_enabled 0`,
		"nsq_tls_certificate_expiry_timestamp_seconds " + strconv.FormatFloat(float64(expires.Unix()), 'g', -1, 64),
	}
	for _, protocol := range []string{"tcp", "http"} {
		for _, cause := range []string{"missing", "rejected", "forbidden"} {
			want = append(want, fmt.Sprintf(`nsq_auth_failures_total{cause=%q,protocol=%q} 1`, cause, protocol))
		}
	}
	scrape := node.Get(t, "/metrics").OK()
	for _, line := range want {
		if !strings.Contains(scrape, "\n"+line+"\n") {
			t.Errorf("no %s", line)
		}
	}
}
