package contrib

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestDistCoversNSQsPlatforms(t *testing.T) {
	makefile, err := os.ReadFile("../../../Makefile")
	rig.Must(t, err)
	ours := strings.Fields(string(regexp.MustCompile(`(?m)^PLATFORMS .*`).Find(makefile)))
	for _, platform := range []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "freebsd/amd64", "windows/amd64"} {
		if !slices.Contains(ours, platform) {
			t.Errorf("make dist does not build %s", platform)
		}
	}
}
