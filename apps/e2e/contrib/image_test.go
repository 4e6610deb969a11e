//go:build unix

package contrib

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestImageHasNSQsPaths(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	programs := strings.Fields("nsqd nsqlookupd nsqadmin nsq_stat nsq_tail nsq_to_file nsq_to_http nsq_to_nsq to_nsq")
	rig.Must(t, os.MkdirAll(filepath.Join(root, "usr/local/bin"), 0o755))
	for _, program := range programs {
		rig.Must(t, os.Symlink(rig.Millrace.Path(t, program), filepath.Join(root, "usr/local/bin", program)))
	}
	rig.Must(t, exec.CommandContext(t.Context(), "sh", "../../../contrib/docker/layout.sh", root).Run())

	for _, program := range programs {
		for _, dir := range []string{"/", "/bin"} {
			out, err := exec.CommandContext(t.Context(), filepath.Join(root, dir, program), "--version").Output()
			if err != nil || !strings.HasPrefix(string(out), program+" ") {
				t.Errorf("%s in %s printed %q: %v", program, dir, out, err)
			}
		}
	}
	for _, dir := range []string{"/data", "/tmp"} {
		info, err := os.Stat(filepath.Join(root, dir))
		rig.Must(t, err)
		if want := fs.ModeDir | fs.ModeSticky | fs.ModePerm; info.Mode()&want != want {
			t.Errorf("%s has mode %v, want %v", dir, info.Mode(), want)
		}
	}
}

func TestImageIsRootButOurDeploymentsAreNot(t *testing.T) {
	t.Parallel()
	if line := regexp.MustCompile(`(?m)^(USER|ENTRYPOINT) .*`).FindString(read(t, "docker/Dockerfile")); line != "" {
		t.Errorf("NSQ's image has no %q", line)
	}
	for file, line := range map[string]string{
		"docker/Dockerfile":          "layout.sh /out",
		"docker/compose.yaml":        `user: "65532:65532"`,
		"kubernetes/nsqd.yaml":       "runAsUser: 65532",
		"kubernetes/nsqlookupd.yaml": "runAsUser: 65532",
		"kubernetes/nsqadmin.yaml":   "runAsUser: 65532",
	} {
		if !strings.Contains(read(t, file), line+"\n") {
			t.Errorf("%s lacks %s", file, line)
		}
	}
}
