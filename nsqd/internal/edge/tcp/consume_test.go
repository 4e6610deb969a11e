package tcp

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/protocol"
)

func TestMessageLifecycle(t *testing.T) {
	t.Parallel()
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		n := newNode(t, nil)
		n.listen(network, address)
		n.dial(t, mpub("t", "a", "b")).expect("OK")
		c := n.dial(t, sub, "RDY 1\n")
		c.expect("OK")
		first := c.receive()
		c.send("TOUCH ", first.id, "\nFIN ", first.id, "\n")
		second := c.receive()
		c.send("REQ ", second.id, " 0\n")
		again := c.receive()
		if first.body != "a" || second != (message{again.id, "b", 1}) || again != (message{second.id, "b", 2}) {
			t.Errorf("%s: got %v, %v, %v", network, first, second, again)
		}
		c.send("REQ ", again.id, " 99999999999999999999\nFIN ", first.id, "\n")
		c.expect("E_FIN_FAILED")
		if got := n.channel(); got.Deferred != 1 || got.InFlight != 0 || got.Clients[0].State != stateSubscribed {
			t.Errorf("%s: stats are %+v", network, got)
		}
	}
}

func TestNoMessageFollowsCloseWait(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	n.dial(t, mpub("t", slices.Repeat([]string{strings.Repeat("x", 500)}, 2000)...)).expect("OK")
	c := n.dial(t, sub, "RDY 2500\n")
	c.expect("OK")
	fins := []string{"FIN " + c.receive().id + "\n"}
	c.send("CLS\n")
	for {
		frameType, data, err := c.readFrame()
		check(t, err)
		if frameType != protocol.FrameMessage {
			break
		}
		fins = append(fins, "FIN "+string(data[10:26])+"\n")
	}
	c.send(fins...)
	c.closeWrite()
	c.expectEOF()
	if got := n.channel(); got.InFlight != 0 || int(got.Depth) != 2000-len(fins) {
		t.Errorf("after %d FINs: %+v", len(fins), got)
	}
}

func TestDeletedChannelEvicts(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(_ *Config, o *node.Options) { o.MaxChannelConsumers = 1 })
	c := n.dial(t, sub)
	c.expect("OK")
	n.dial(t, sub).expect("E_SUB_FAILED")
	check(t, n.broker.DeleteTopic("t", nil))
	c.expectEOF()
}

func TestLocality(t *testing.T) {
	for _, tc := range []struct {
		name         string
		cfg          Config
		region, zone string
		want         broker.Locality
	}{
		{"zone first", Config{TopologyAware: true, Region: "r", Zone: "z"}, "r", "z", broker.SameZone},
		{"then region", Config{TopologyAware: true, Region: "r", Zone: "z"}, "r", "y", broker.SameRegion},
		{"unset matches nothing", Config{TopologyAware: true}, "", "", broker.Global},
		{"off", Config{Region: "r", Zone: "z"}, "r", "z", broker.Global},
	} {
		c := &conn{server: New(tc.cfg), info: broker.ClientInfo{Region: tc.region, Zone: tc.zone}}
		if got := c.locality(); got != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
}
