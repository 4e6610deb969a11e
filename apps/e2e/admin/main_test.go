package admin

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// startAdmin starts an nsqadmin that finds its nodes through a daemon.
func startAdmin(t *testing.T, lookupd *rig.Daemon, flags ...string) *rig.Daemon {
	t.Helper()
	return patientAdmin(t, append(flags, "--lookupd-http-address="+lookupd.HTTP)...)
}

// patientAdmin starts an nsqadmin that does not take a slow node for a missing one.
func patientAdmin(t *testing.T, flags ...string) *rig.Daemon {
	t.Helper()
	return rig.Millrace.Admin(t, append([]string{"--poll-interval=500ms", "--http-client-connect-timeout=30s", "--http-client-request-timeout=30s"}, flags...)...)
}

// name returns what nsqadmin calls a node.
func name(t *testing.T, node *rig.Daemon) string {
	t.Helper()
	return fmt.Sprint(node.Get(t, "/info").JSON().Text("broadcast_address"), ":", rig.Port(node.HTTP))
}

// bury makes dead letters of bodies, in a channel whose max_attempts is 1.
func bury(t *testing.T, node *rig.Daemon, topic, channel string, bodies ...string) {
	t.Helper()
	node.Create(t, topic, channel)
	node.AwaitChannel(t, topic, channel, rig.Object{"dead_topic": rig.AnyString})
	c := node.Subscribe(t, topic, channel, len(bodies))
	defer c.Close()
	node.Publish(t, topic, bodies...)
	for range bodies {
		c.Req(c.Message(), 0)
	}
	node.AwaitChannel(t, topic, channel, rig.Object{"dead_count": len(bodies)})
}
