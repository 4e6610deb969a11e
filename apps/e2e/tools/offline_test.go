package tools

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func offline(t *testing.T, args ...string) rig.Result {
	t.Helper()
	return rig.Millrace.Run(t, "nsqctl", args...)
}

// spoil changes a text wherever it is in a directory's files.
func spoil(t *testing.T, dir, text string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return os.WriteFile(path, []byte(strings.ReplaceAll(read(t, path), text, strings.ToUpper(text))), 0o600)
	}))
}

func TestCtlInspectVerifySalvage(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	dir := node.DataPath
	node.Create(t, "orders", "billing")
	for _, body := range []string{"first", "unlucky", "last"} {
		node.Publish(t, "orders", body)
	}
	expect(t, offline(t, "inspect", dir), 1, "stop its nsqd first")
	node.Stop(t)

	expect(t, offline(t, "inspect", dir), 0, "orders/billing 3 0")
	expect(t, offline(t, "verify", dir), 0, "Found no damage")
	spoil(t, dir, "unlucky")
	expect(t, offline(t, "salvage", dir), 1, "nothing was changed")
	report := rig.ParseObject(t, expect(t, offline(t, "verify", dir, "--json"), 1).Stdout)
	report.Expect(t, rig.Object{"damage": []rig.Object{{"topic": "orders"}}})
	expect(t, offline(t, "salvage", "--yes", dir), 0, "DAMAGE REMOVED")
	expect(t, offline(t, "verify", dir), 0, "Found no damage", "DAMAGED BYTES KEPT IN")

	node.Restart(t)
	rig.ExpectSame(t, node.Subscribe(t, "orders", "billing", 3).Drain(2), []string{"first", "last"})
	expect(t, offline(t, "verify", filepath.Join(dir, "missing")), 1, "missing")
}

// Millrace imports NSQ's files, so both kits can start on an export.
func TestCtlExport(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, copied := rig.Millrace.NSQD(t), filepath.Join(t.TempDir(), "nsq")
		node.Create(t, "orders", "billing")
		node.Publish(t, "orders", "a")
		node.Publish(t, "orders?h.tenant=acme", "b")
		node.Publish(t, "later?defer=600000", "c")
		node.Stop(t)

		expect(t, offline(t, "export", "--to", copied, node.DataPath), 0, "Exported 3 messages", "CANNOT HOLD", "headers")
		expect(t, offline(t, "export", node.DataPath), 1, "deliver at once: 1", "with its 3 messages", "nothing was changed")
		result := rig.ParseObject(t, expect(t, offline(t, "export", node.DataPath, "--yes", "--json"), 0).Stdout)
		result.Expect(t, rig.Object{"messages": 3, "set_aside": rig.AnyString})
		for _, dir := range []string{copied, node.DataPath} {
			rig.ExpectSame(t, kit.NSQD(t, "--data-path="+dir).Subscribe(t, "orders", "billing", 2).Drain(2), []string{"a", "b"})
		}
	})
}
