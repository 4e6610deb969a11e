package migrate

import (
	"net/http"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// The release keeps a policy that has the field replicas, and ignores the field.
func TestReplicasWithTheReleaseInTheCluster(t *testing.T) {
	t.Parallel()
	const target, three = "/policy?topic=orders", `{"replicas":3}`
	c := rig.StartCluster(t, 1, 3)
	lookupd := c.Lookupds[0]
	old := rig.Release.NSQD(t, c.Join()...)
	lookupd.AwaitNodes(t, append(c.Nodes, old)...)
	if detail := lookupd.Put(t, target, three).Fails(http.StatusConflict, "CANNOT_REPLICATE").Text("detail"); !strings.Contains(detail, old.HTTP) {
		t.Errorf("the refusal does not name %s: %s", old.HTTP, detail)
	}
	old.Put(t, target, three).Fails(http.StatusBadRequest, "INVALID_POLICY")

	old.Stop(t)
	c.Settle(t)
	lookupd.Put(t, target, three).OK()
	old.Restart(t)
	lookupd.AwaitLog(t, "a policy sets replicas, but these nodes ignore it")
	c.Nodes[0].Await(t, "/volumes", rig.Object{"incapable": []string{old.HTTP}})
	rig.Until(t, "the release has the policy", func() bool { return strings.Contains(old.Get(t, target).OK(), `"replicas":3`) })
	old.Publish(t, "orders", "one copy")
	if r := rig.Millrace.Run(t, "nsqctl", "--address", lookupd.HTTP, "doctor"); !strings.Contains(r.Stdout, "no_replicas") {
		t.Errorf("doctor does not flag the release's node:\n%s", r.Stdout)
	}
}
