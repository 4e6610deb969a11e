package policy

import (
	"strings"
	"testing"
)

func TestReplicasAreRefusedWithTheCause(t *testing.T) {
	for _, tc := range []struct{ topic, before, patch, cause string }{
		{"t", `{}`, `{"replicas":2}`, "want 1 or 3"},
		{"t*#ephemeral", `{}`, `{"replicas":3}`, "ephemeral"},
		{"t", `{}`, `{"replicas":3,"sync":"write"}`, "two disks"},
		{"t", `{"sync":"write"}`, `{"replicas":3}`, "two disks"},
		{"t", `{"replicas":3}`, `{"sync":"write"}`, "two disks"},
	} {
		if _, err := must(t, tc.topic, tc.before).Merge([]byte(tc.patch)); err == nil || !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("%s on %s %s: got %v, want %q", tc.patch, tc.topic, tc.before, err, tc.cause)
		}
	}
}

func TestReplicasMeetOtherRules(t *testing.T) {
	s := NewSet([]Policy{must(t, "*", `{"replicas":3}`)}, []Policy{must(t, "t", `{"sync":"write","max_age":"1m"}`)})
	if got := s.Topic("t#ephemeral", false); got.Replicated() || string(s.Explain("t#ephemeral", "", false)["replicas"].Value) != "1" {
		t.Errorf("a glob has replicated an ephemeral topic: %+v", got)
	}
	if got := s.Topic("t", false); !got.Replicated() || got.Sync != SyncFsync || got.MaxAge == 0 {
		t.Errorf("got %+v, want it replicated, synced and with a max_age", got)
	}
	if got := s.Shared().Topic("t", false); !got.Replicated() || got.MaxAge != 0 {
		t.Errorf("the cluster's policies alone give %+v", got)
	}
}
