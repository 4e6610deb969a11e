// Package configtest checks a daemon's settings against its documentation.
package configtest

import (
	"os"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/config"
)

// Documented fails the test unless the tables under the given "## " headings of
// a Markdown page list exactly the flags of s. A row starts with the flag, and
// holds its key in backquotes if that is not the flag's name with _ for -.
func Documented(t *testing.T, s *config.Set, page string, headings ...string) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	rows := make(map[string]string)
	for _, heading := range headings {
		_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		for line := range strings.Lines(section) {
			if row, ok := strings.CutPrefix(line, "| `--"); ok {
				name, _, _ := strings.Cut(row, "`")
				rows[name] = row
			}
		}
	}
	for _, setting := range s.Settings() {
		row, found := rows[setting.Flag]
		unusual := setting.Key != "" && setting.Key != strings.ReplaceAll(setting.Flag, "-", "_")
		if !found {
			t.Errorf("%s has no row for --%s", page, setting.Flag)
		} else if unusual && !strings.Contains(row, "`"+setting.Key+"`") {
			t.Errorf("%s does not give the key of --%s, %s", page, setting.Flag, setting.Key)
		}
		delete(rows, setting.Flag)
	}
	for name := range rows {
		t.Errorf("%s describes --%s, which does not exist", page, name)
	}
}
