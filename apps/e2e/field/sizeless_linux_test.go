package field

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

func TestVolumeWithoutASize(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ramfs", "tmpfs -o size=0"} {
		dir := t.TempDir()
		node := rig.Millrace.Start(t, "nsqd", launch.Config{
			Args:    []string{"--data-path=" + dir},
			Wrapper: withMounts(t, "mount -t "+kind+` none "$0"`, dir),
		})
		node.Publish(t, "t", "a")
		node.Await(t, "/stats?format=json", rig.Object{"health": "OK", "free_bytes": -1})
	}
}
