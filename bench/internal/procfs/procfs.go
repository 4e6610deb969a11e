// Package procfs reads what a process has used, as Linux accounts for it.
// On other systems every reading fails.
package procfs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Resident returns the bytes of memory that the process holds now.
func Resident(pid int) (int64, error) { return memory(pid, "VmRSS") }

// Peak returns the most bytes of memory that the process has ever held.
func Peak(pid int) (int64, error) { return memory(pid, "VmHWM") }

func memory(pid int, name string) (int64, error) {
	value, err := field(fmt.Sprintf("/proc/%d/status", pid), name)
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseInt(strings.TrimSuffix(value, " kB"), 10, 64)
	return kib << 10, err
}

// Processor returns the model name of the machine's first processor.
func Processor() (string, error) { return field("/proc/cpuinfo", "model name") }

// field returns the value on a file's first line of the form "name: value".
func field(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %q", path, name)
}
