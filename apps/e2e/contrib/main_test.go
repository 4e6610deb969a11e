package contrib

import (
	"io/fs"
	"os"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var contrib = os.DirFS("../../../contrib")

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := fs.ReadFile(contrib, name)
	rig.Must(t, err)
	return string(data)
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool)
	for _, name := range names {
		set[name] = true
	}
	return set
}

// expectAmong expects that a file uses some names, and only known ones.
func expectAmong(t *testing.T, file string, used []string, known map[string]bool) {
	t.Helper()
	if len(used) == 0 {
		t.Errorf("found nothing to check in %s", file)
	}
	for name := range setOf(used) {
		if !known[name] {
			t.Errorf("%s uses %s, which the programs lack", file, name)
		}
	}
}
