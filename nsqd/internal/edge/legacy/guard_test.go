package legacy

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func TestFormat1IsMarkedAcrossAPowerCutAnywhere(t *testing.T) {
	if !strings.HasPrefix(guard, "Millrace data directory, format 2.\n") {
		t.Fatalf("the guard is %q", guard)
	}
	interruptEach(t, files{"nsqd.dat": format1Magic}.disk(t),
		func(fsys *faultfs.FS) error { _, err := takeOver(t, fsys, "data"); return err },
		func(when string, left *faultfs.FS) {
			if text := filesIn(t, left, "data")["nsqd.dat"]; text != guard && (text != format1Magic || when == "after the end") {
				t.Errorf("%s: nsqd.dat holds %q", when, text)
			}
			mustTakeOver(t, left, "data")
			expect(t, when, filesIn(t, left.Crash(0), "data")["nsqd.dat"], guard)
		})
}
