package migrate

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/nsqd/datadir"
)

// expectRefusal runs a program that must fail, say why, and change nothing in dir.
func expectRefusal(t *testing.T, kit rig.Kit, dir, why, program string, args ...string) {
	t.Helper()
	if program == "nsqd" {
		args = []string{"--data-path=" + dir, "--tcp-address=127.0.0.1:0", "--http-address=127.0.0.1:0"}
	}
	before := filesIn(t, dir)
	if result := kit.Run(t, program, args...); result.Code == 0 || !strings.Contains(result.Stderr, why) {
		t.Errorf("%s %q gave %+v, want a failure with %q", program, args, result, why)
	}
	if after := filesIn(t, dir); !maps.Equal(after, before) {
		t.Errorf("%s %q changed the directory from\n%.200q\nto\n%.200q", program, args, before, after)
	}
}

// filesIn maps each path below dir to its content, which is "" for a directory.
func filesIn(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := make(map[string]string)
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = os.ReadFile(path)
		}
		files[path] = string(content)
		return err
	}))
	return files
}

func TestAnUnknownFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	node.Publish(t, "orders", "a")
	node.Kill()
	dir, out := node.DataPath, filepath.Join(t.TempDir(), "out")
	// A start would set this aside, if it came so far.
	rig.Must(t, os.WriteFile(filepath.Join(dir, "cluster.state"), []byte("of another kind"), 0o600))

	for number, why := range map[string]string{"3": "is in format 3", "x": "is damaged"} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, "nsqd.dat"), []byte("Millrace data directory, format "+number+".\n"), 0o600))
		expectRefusal(t, rig.Millrace, dir, why, "nsqd")
		for _, command := range [][]string{{"inspect"}, {"verify"}, {"salvage", "--yes"}, {"export", "--yes"}, {"export", "--to", out}} {
			expectRefusal(t, rig.Millrace, dir, why, "nsqctl", append(command, dir)...)
		}
	}
}

func TestTheReleaseRefusesOurDirectoryUntouched(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(*testing.T, *rig.Daemon){
		"killed at once": func(t *testing.T, node *rig.Daemon) {
			node.Replace(t, rig.Millrace)
			node.Kill()
		},
		"stopped after a publish": func(t *testing.T, node *rig.Daemon) {
			node.Replace(t, rig.Millrace)
			node.Publish(t, "other", "b")
			node.Stop(t)
		},
		"salvaged": func(t *testing.T, node *rig.Daemon) {
			_, err := datadir.Salvage(t.Context(), node.DataPath)
			rig.Must(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := rig.Release.NSQD(t)
			node.Create(t, "orders", "billing")
			node.Publish(t, "orders", "a")
			node.Stop(t)
			dir := node.DataPath

			before := filesIn(t, dir)
			if _, err := datadir.Verify(t.Context(), dir); err != nil || !maps.Equal(filesIn(t, dir), before) {
				t.Fatalf("a look at the release's directory must leave it as it is: %v", err)
			}
			use(t, node)
			expectRefusal(t, rig.Release, dir, "nsqd.dat", "nsqd")
			expectRefusal(t, rig.Release, dir, "nsqd.dat", "nsqctl", "export", "--yes", dir)

			// An export is the way back.
			_, err := datadir.Export(t.Context(), dir, datadir.ExportOptions{})
			rig.Must(t, err)
			node.Replace(t, rig.Release)
			rig.ExpectSame(t, node.Subscribe(t, "orders", "billing", 1).Drain(1), []string{"a"})
		})
	}
}
