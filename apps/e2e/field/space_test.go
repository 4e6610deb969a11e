package field

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// awaitSizeBelow waits until the files under dir hold less than limit bytes.
func awaitSizeBelow(t *testing.T, dir string, limit int64) {
	t.Helper()
	rig.Eventually(t, func() error {
		var size int64
		err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				size += info.Size()
			}
			return err
		})
		if size >= limit {
			err = errors.Join(err, fmt.Errorf("%s holds %d bytes, want under %d", dir, size, limit))
		}
		return err
	})
}

func TestSpaceComesBack(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	bodies := padded(100, 10<<10)

	node.Publish(t, "drained", bodies...)
	node.Subscribe(t, "drained", "c", len(bodies)).Drain(len(bodies))
	node.AwaitChannel(t, "drained", "c", idle)
	timed(t, "space back after draining", func() { awaitSizeBelow(t, node.DataPath, 10<<10) })

	node.Publish(t, "deleted", bodies...)
	node.Post(t, "/topic/delete?topic=deleted", "").OK()
	timed(t, "space back after deleting", func() { awaitSizeBelow(t, node.DataPath, 10<<10) })
}
