//go:build !linux

package procfs

import (
	"errors"
	"time"
)

// CPU fails: only Linux shows one process the clock of another.
func CPU(int) (time.Duration, error) {
	return 0, errors.New("measuring a process needs Linux")
}
