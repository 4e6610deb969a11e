package field

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// offline runs a command on a data directory that should end with a status, and returns its JSON.
func offline(t *testing.T, status int, args ...string) rig.Object {
	t.Helper()
	r := rig.Millrace.Run(t, "nsqctl", append(args, "--json", "--yes")...)
	if r.Code != status {
		t.Fatalf("nsqctl %s: status %d, want %d\n%s%s", args, r.Code, status, r.Stdout, r.Stderr)
	}
	return rig.ParseObject(t, r.Stdout)
}

// contents returns every file below dir, by path.
func contents(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	files := make(map[string][]byte)
	rig.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[path], err = os.ReadFile(path)
		}
		return err
	}))
	return files
}

// backUp copies the directory of a node that is not running.
func backUp(t *testing.T, dir string) string {
	t.Helper()
	backup := t.TempDir()
	rig.Must(t, os.CopyFS(backup, os.DirFS(dir)))
	return backup
}

// spoil changes a text in the segments whose paths have a part.
func spoil(t *testing.T, dir, part, text string) {
	t.Helper()
	for path, data := range contents(t, dir) {
		if strings.HasSuffix(path, ".seg") && strings.Contains(filepath.ToSlash(path), part) {
			rig.Must(t, os.WriteFile(path, bytes.Replace(data, []byte(text), bytes.ToUpper([]byte(text)), 1), 0o600))
		}
	}
}

func TestOfflineCommandsCoverCopies(t *testing.T) {
	t.Parallel()
	c := replicated(t, 3, "early", "second")
	founder, holder := c.Nodes[0], c.Nodes[1]
	holder.Stop(t) // with a checkpoint
	founder.Publish(t, "orders", "late")
	founder.Kill()

	// A power cut could leave the last message in the Raft log alone.
	dir, cut := backUp(t, founder.DataPath), false
	for path, data := range contents(t, dir) {
		if at := bytes.Index(data, []byte("late")); at > 0 && strings.Contains(path, "topic-orders.d") {
			rig.Must(t, os.Truncate(path, int64(at)))
			cut = true
		}
	}
	if !cut {
		t.Fatal("no segment has the last message")
	}
	before := contents(t, dir)
	report := offline(t, 0, "verify", dir)
	report.List("topics")[0].List("channels")[0].Expect(t, rig.Object{"depth": 3})
	offline(t, 0, "export", dir, "--own-volumes", "--to", t.TempDir()).Expect(t, rig.Object{"messages": 3})
	if !maps.EqualFunc(before, contents(t, dir), bytes.Equal) {
		t.Error("verify or export has changed the directory")
	}
	offline(t, 0, "export", dir).Expect(t, rig.Object{"messages": 3})
	if _, err := os.Stat(filepath.Join(dir, "volumes")); err == nil {
		t.Error("an export in place has left volumes/ for the next start to repeat")
	}

	volume := report.Strings("copies")[0]
	offline(t, 0, "export", holder.DataPath, "--to", t.TempDir()).Expect(t, rig.Object{"messages": 2})
	without := offline(t, 0, "export", holder.DataPath, "--own-volumes", "--to", t.TempDir())
	without.Expect(t, rig.Object{"messages": 0})
	expectIn(t, without.String(), volume+" is left out")

	for file, harm := range map[string]func(dir string){
		"topic-orders.d": func(dir string) { spoil(t, dir, "/topics/", "early") },
		"Raft log":       func(dir string) { rig.Must(t, os.RemoveAll(filepath.Join(dir, "volumes", volume, "raft"))) },
		"replica.journal": func(dir string) {
			rig.Must(t, os.WriteFile(filepath.Join(dir, "volumes", volume, "replica.journal"), bytes.Repeat([]byte("x"), 100), 0o600))
		},
	} {
		dir := backUp(t, holder.DataPath)
		harm(dir)
		before := contents(t, filepath.Join(dir, "volumes"))
		expectIn(t, offline(t, 1, "verify", dir).String(), file)
		offline(t, 1, "salvage", dir).Expect(t, rig.Object{"damage": []rig.Object{}})
		if !maps.EqualFunc(before, contents(t, filepath.Join(dir, "volumes")), bytes.Equal) {
			t.Errorf("%s: salvage has changed the copy", file)
		}
	}
}

func TestOfflineCommandsCoverAdoptedVolumes(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 2)
	leaving, staying := c.Nodes[0], c.Nodes[1]
	leaving.Create(t, "orders", "billing")
	for _, body := range []string{"early", "second", "third"} {
		leaving.Publish(t, "orders", body)
	}
	nsqctl(t, c, 0, "drain", leaving.HTTP, "--handover", "--yes")
	staying.Stop(t)
	dir := staying.DataPath
	offline(t, 0, "export", dir, "--to", t.TempDir()).Expect(t, rig.Object{"messages": 3})
	spoil(t, dir, "/adopted/", "second")
	expectIn(t, offline(t, 1, "verify", dir).String(), "adopted")
	offline(t, 0, "salvage", dir)
	offline(t, 0, "verify", dir)
	offline(t, 0, "export", dir).Expect(t, rig.Object{"messages": 2})
	if _, err := os.Stat(filepath.Join(dir, "adopted")); err == nil {
		t.Error("an export in place has left adopted/ for the next start to repeat")
	}
}

func TestARestoredCopyRejoins(t *testing.T) {
	t.Parallel()
	c := replicated(t, 3, "before")
	founder := c.Nodes[0]
	founder.Stop(t)
	backup := backUp(t, founder.DataPath)
	founder.Restart(t)
	founder.Publish(t, "orders", "after")
	nsqctl(t, c, 0, "volume", "wait")
	founder.Stop(t)
	rig.Must(t, os.RemoveAll(founder.DataPath))
	rig.Must(t, os.CopyFS(founder.DataPath, os.DirFS(backup)))
	founder.Restart(t)
	founder.AwaitLog(t, "this node has been given a copy")
	nsqctl(t, c, 0, "volume", "wait")
	c.Lookupds[0].Discover(t, "orders", "billing", nil).Await(t, "before", "after")
}
