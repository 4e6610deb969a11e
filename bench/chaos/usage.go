//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/millrace/millrace/bench/internal/procfs"
)

// A usage is what a daemon holds at one moment. Sizes are in bytes.
type usage struct{ goroutines, descriptors, heap, resident, disk int64 }

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, heap %d KiB, resident %d KiB, disk %d KiB",
		u.goroutines, u.descriptors, u.heap>>10, u.resident>>10, u.disk>>10)
}

// within reports whether nothing in u is more than slack above base.
func (u usage) within(base, slack usage) bool {
	return u.goroutines <= base.goroutines+slack.goroutines && u.descriptors <= base.descriptors+slack.descriptors &&
		u.heap <= base.heap+slack.heap && u.resident <= base.resident+slack.resident && u.disk <= base.disk+slack.disk
}

var (
	goroutineTotal = regexp.MustCompile(`goroutine profile: total (\d+)`)
	heapTotal      = regexp.MustCompile(`# HeapAlloc = (\d+)`)
)

// usage collects the daemon's garbage, and then measures it.
func (d *daemon) usage(ctx context.Context) (u usage, err error) {
	var errs [6]error
	if d.DataPath() != "" {
		errs[0] = d.post(ctx, "/debug/freememory")
		u.disk, errs[1] = diskBytes(d.DataPath())
	}
	u.resident, errs[2] = procfs.Resident(d.PID())
	u.descriptors, errs[3] = d.descriptors()
	u.goroutines, errs[4] = d.profile(ctx, "goroutine?debug=1", goroutineTotal)
	u.heap, errs[5] = d.profile(ctx, "heap?debug=1&gc=1", heapTotal)
	return u, errors.Join(errs[:]...)
}

func (d *daemon) descriptors() (int64, error) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.PID()))
	return int64(len(open)), err
}

// profile returns the number that total finds in one of Go's profiles.
func (d *daemon) profile(ctx context.Context, name string, total *regexp.Regexp) (int64, error) {
	text, err := d.call(ctx, http.MethodGet, "/debug/pprof/"+name, "")
	if err != nil {
		return 0, err
	}
	match := total.FindSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%s: profile %s has no total", d.Name(), name)
	}
	return strconv.ParseInt(string(match[1]), 10, 64)
}

// diskBytes counts at least a block for each file and folder, so that empty
// ones left behind show too.
func diskBytes(dir string) (total int64, err error) {
	const block = 4096
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			total += max(info.Size(), block)
		}
		return err
	})
	return total, err
}
