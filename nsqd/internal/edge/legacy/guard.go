package legacy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A format is the version of a data directory, as its guard states it.
type format int

const (
	unguarded     format = 0 // nsqd.dat is NSQ's, or missing
	currentFormat format = 2
)

// A guard starts with one of these, which must never change. Programs of format
// 1 look for no number, so later guards start with other words: they take those
// for a catalog of NSQ's that they cannot parse, and stop before any write.
const (
	format1Magic = "This data directory belongs to Millrace."
	guardMagic   = "Millrace data directory, format " // then the number and a full stop
)

var guard = fmt.Sprint(guardMagic, currentFormat) + `.

Stock nsqd, and a Millrace that knows only older formats, cannot parse this
file, and so refuse to start here. That is on purpose: they cannot read the
messages. Do not delete this file, even if their error says to.

To go back to either with every unfinished message, stop nsqd and run

    nsqctl export THIS-DIRECTORY

If there is a directory "` + importingDir + `" here, first start Millrace's nsqd
once more, so that it finishes reading NSQ's files.
`

// CheckFormat fails if a newer version of Millrace has used dir. It writes nothing.
func CheckFormat(fsys vfs.FS, dir string) error {
	_, err := directory{fsys, dir}.format()
	return err
}

// UpgradeFormat durably marks a directory of an older format as one of today's.
// It must come before any write that the older programs could not read.
func UpgradeFormat(fsys vfs.FS, dir string) error {
	d := directory{fsys, dir}
	switch found, err := d.format(); {
	case err != nil || found == unguarded:
		return err
	case found == currentFormat:
		return d.sync() // a killed process may have left the guard unsynced
	}
	if err := d.write(catalogName, []byte(guard)); err != nil {
		return fmt.Errorf("mark the directory as format %d: %w", currentFormat, err)
	}
	return nil
}

// format reads the guard. A format above currentFormat is an error.
func (d directory) format() (format, error) {
	data, err := d.read(catalogName)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unguarded, err
	}
	if bytes.HasPrefix(data, []byte(format1Magic)) {
		return 1, nil
	}
	rest, ok := bytes.CutPrefix(data, []byte(guardMagic))
	if !ok {
		return unguarded, nil
	}
	number, _, _ := bytes.Cut(rest, []byte("."))
	switch n, err := strconv.Atoi(string(number)); {
	case err != nil || n < 2:
		return unguarded, fmt.Errorf("%s is damaged: it gives the format as %.20q (remove it, unless a newer Millrace has run here)", d.join(catalogName), number)
	case format(n) > currentFormat:
		return unguarded, fmt.Errorf("%s is in format %d, and this version of Millrace reads up to format %d: run a newer one; nothing has been changed", d.path, n, currentFormat)
	default:
		return format(n), nil
	}
}
