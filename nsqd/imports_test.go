package nsqd

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const internalPath = "github.com/millrace/millrace/nsqd/internal/"

// layers lists every package under internal, with those of them that it
// imports. A package may import only from rows below its own, and no edge
// another. Tests are exempt: they may put any packages together.
var layers = []struct{ name, imports string }{
	{"simulation", ""},

	{"edge/tcp", "auth broker node node/pubopt"},
	{"edge/httpd", "auth broker node node/pubopt node/stats replica storage/vfs"},
	{"edge/drain", "broker fill framing job node op replica storage/disk storage/store storage/vfs"},
	{"edge/legacy", "broker node replica storage/vfs"},
	{"edge/registry", "replica storage/vfs"},
	{"edge/statsd", "node/stats"},
	{"edge/metrics", "broker node/stats"},

	{"auth", ""},
	{"node/pubopt", "broker"},
	{"node/stats", "broker broker/latency node"},
	{"node", "broker broker/delivery broker/move broker/read broker/topic job relay replica storage/disk storage/diskqueue storage/ledger storage/store storage/vfs volume"},

	{"relay", "broker framing storage/diskqueue"},
	{"broker/topic", "broker broker/delivery broker/move broker/read broker/retention job op storage/disk storage/diskqueue storage/ledger storage/meta storage/seqset storage/store storage/vfs volume"},
	{"broker/move", "broker broker/delivery broker/queue broker/read job storage/meta"},
	{"broker/delivery", "broker broker/latency broker/queue broker/read job op storage/diskqueue storage/journal storage/meta storage/seqset volume"},
	{"broker/read", "broker job storage/diskqueue storage/meta storage/seqset storage/store volume"},
	{"broker/retention", "job storage/diskqueue"},
	{"broker", "broker/latency broker/queue storage/disk storage/ledger storage/meta storage/store volume"},
	{"broker/latency", ""},
	{"broker/queue", "storage/seqset"},

	{"replica/simnet", "replica"},
	{"replica", "fill framing job op storage/disk storage/diskqueue storage/journal storage/ledger storage/seqset storage/store storage/vfs volume"},
	{"fill", "framing op storage/seqset storage/store"},
	{"framing", ""},
	{"volume", "job op storage/disk storage/diskqueue storage/store storage/vfs"},
	{"storage/store", "job op storage/diskqueue storage/journal storage/ledger storage/meta storage/seqset storage/vfs"},
	{"op", "storage/diskqueue storage/seqset"},

	{"storage/ledger", "storage/diskqueue storage/journal storage/meta storage/seqset storage/vfs"},
	{"storage/diskqueue", "storage/seqset storage/vfs"},
	{"storage/journal", "storage/vfs"},
	{"storage/meta", ""},
	{"storage/seqset", ""},
	{"storage/disk", "job storage/vfs"},
	{"storage/vfs/faultfs", "storage/vfs"},
	{"storage/vfs", ""},
	{"job", ""},
}

func TestImportsFollowTheTable(t *testing.T) {
	found := internalImports(t)
	var above []string
	for _, row := range layers {
		got, exists := found[row.name]
		delete(found, row.name)
		if want := strings.Fields(row.imports); !exists {
			t.Errorf("%s is in the table, but has no code", row.name)
		} else if !slices.Equal(got, want) {
			t.Errorf("%s imports %q, but the table has %q", row.name, got, want)
		}
		for _, name := range got {
			if slices.Contains(above, name) || strings.HasPrefix(name, "edge/") {
				t.Errorf("%s imports %s, which is an edge or above it", row.name, name)
			}
		}
		above = append(above, row.name)
	}
	for name := range found {
		t.Errorf("%s is not in the table", name)
	}
}

// internalImports maps each package under internal to its sorted imports from
// there. It reads the files of every platform.
func internalImports(t *testing.T) map[string][]string {
	found := make(map[string][]string)
	err := filepath.WalkDir("internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(filepath.ToSlash(filepath.Dir(path)), "internal/")
		imports := found[name]
		for _, spec := range file.Imports {
			if imported, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), internalPath); ok {
				imports = append(imports, imported)
			}
		}
		slices.Sort(imports)
		found[name] = slices.Compact(imports)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}
