package contrib

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/millrace/millrace/apps/internal/rig"
)

// What make dist copies from the repository, and what it then removes.
var shipped = []string{"README.md", "CHANGELOG.md", "docs", "contrib"}

const notShipped = "contrib/demo"

func TestLinksWorkInTheReleaseArchive(t *testing.T) {
	broken, checked := brokenLinks(t, os.DirFS("../../.."))
	for _, link := range broken {
		t.Error(link)
	}
	if checked == 0 {
		t.Error("found no link to check")
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	file := func(lines ...string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(strings.Join(lines, "\n"))} }
	broken, _ := brokenLinks(t, fstest.MapFS{
		"README.md": file("# Top", "[sound](#top) [sound](contrib/) [sound](https://example.com/x#y) `[code](none.md)`",
			"[sound](docs/a.md#a-nodes-max_age) [sound](docs/a.md#twice-1)",
			"[no file](docs/none.md) [a comment](docs/a.md#comment) [source](Makefile) [demo](contrib/demo)"),
		"CHANGELOG.md":         file("[from the root](/docs/a.md)", "", "[defined]: docs/A.md"),
		"docs/a.md":            file("## A node's `max_age`", "## Twice", "## Twice", "```sh", "# comment", "```", "![image](a.png \"title\")"),
		"contrib/README.md":    file("[sound](../docs/a.md) [no heading](#top)"),
		"contrib/demo/main.go": file(),
		"Makefile":             file(),
	})
	want := []string{
		"CHANGELOG.md: /docs/a.md is not in the archive",
		"CHANGELOG.md: docs/A.md is not in the archive",
		"README.md: Makefile is not in the archive",
		"README.md: contrib/demo is not in the archive",
		"README.md: docs/a.md#comment names no heading",
		"README.md: docs/none.md is not in the archive",
		"contrib/README.md: #top names no heading",
		"docs/a.md: a.png is not in the archive",
	}
	if !slices.Equal(broken, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(broken, "\n"), strings.Join(want, "\n"))
	}
}

var (
	codeBlock  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan   = regexp.MustCompile("`[^`]*`")
	linkTarget = regexp.MustCompile(`(?m)(?:\]\(|^\[[^\]]+\]: +)([^\s)]+)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*\S)`)
	// notInAnchor is what GitHub leaves out when it makes an anchor of a heading.
	notInAnchor = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

// brokenLinks describes each relative link that leads nowhere in the release archive.
// The archive is a part of the repository, so the others work in both.
func brokenLinks(t *testing.T, repository fs.FS) (broken []string, checked int) {
	t.Helper()
	files := archive(t, repository)
	for name, text := range files {
		for _, match := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
			link, err := url.Parse(match[1])
			rig.Must(t, err)
			if link.IsAbs() {
				continue
			}
			checked++
			target := name
			if link.Path != "" {
				target = path.Join(path.Dir(name), link.Path)
			}
			switch page, ok := files[target]; {
			case !ok || path.IsAbs(link.Path):
				broken = append(broken, fmt.Sprintf("%s: %s is not in the archive", name, match[1]))
			case link.Fragment != "" && !slices.Contains(anchors(page), link.Fragment):
				broken = append(broken, fmt.Sprintf("%s: %s names no heading", name, match[1]))
			}
		}
	}
	slices.Sort(broken)
	return broken, checked
}

// archive returns each shipped file and folder, with the text of a Markdown page outside its code blocks.
func archive(t *testing.T, repository fs.FS) map[string]string {
	t.Helper()
	files := make(map[string]string)
	for _, root := range shipped {
		rig.Must(t, fs.WalkDir(repository, root, func(name string, _ fs.DirEntry, err error) error {
			if name == notShipped {
				return fs.SkipDir
			}
			var data []byte
			if err == nil && path.Ext(name) == ".md" {
				data, err = fs.ReadFile(repository, name)
			}
			files[name] = codeBlock.ReplaceAllString(string(data), "")
			return err
		}))
	}
	return files
}

func anchors(page string) (all []string) {
	seen := make(map[string]int)
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		anchor := strings.ReplaceAll(strings.ToLower(notInAnchor.ReplaceAllString(match[1], "")), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}
