package legacy

import (
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// Importing reports whether a [TakeOver] of dir has begun and not ended.
func Importing(fs vfs.FS, dir string) (bool, error) {
	names, err := fs.List(dir)
	return slices.Contains(names, importingDir), err
}
