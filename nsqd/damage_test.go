package nsqd

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The files of topics are harmed in package simulation.
func TestDamageToTheNodesOwnFilesKeepsTheBacklog(t *testing.T) {
	t.Parallel()
	harms := map[string]func([]byte) []byte{
		"flipped": func(b []byte) []byte { b[0] ^= 1; return b },
		"zeroed":  func(b []byte) []byte { return make([]byte, len(b)) },
		"cut":     func(b []byte) []byte { return b[:10] },
		"removed": nil,
	}
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := onCopy(t, v1.dir)
			for _, file := range []string{clusterState, "drain.json", "nsqd.dat"} {
				path := filepath.Join(o.DataPath, file)
				data, err := os.ReadFile(path)
				if err == nil && harm == nil {
					err = os.Remove(path)
				} else if err == nil {
					err = os.WriteFile(path, harm(data), 0o600)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			if harm != nil {
				// It could be stock NSQ's list of topics, so the operator decides.
				expectRefusal(t, o, "nsqd.dat is not NSQ's list of topics (remove it")
				if err := os.Remove(filepath.Join(o.DataPath, "nsqd.dat")); err != nil {
					t.Fatal(err)
				}
			}
			// Staged messages last as long as a policy says, and that is gone.
			unstaged := strings.NewReplacer("staged=2", "staged=0")
			got, ids := start(t, o).contents()
			if unstaged.Replace(got) != unstaged.Replace(everyFixture) || !slices.Equal(ids, strings.Fields(v1.ids)) {
				t.Errorf("got:%s%v\nwant:%s%s", got, ids, everyFixture, v1.ids)
			}
		})
	}
}

func expectRefusal(t *testing.T, o Options, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	d, err := New(o)
	if err == nil {
		err = d.Run(ctx)
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}
