package procfs

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the processor time, user and system, of all the process's threads.
// It reads the process's own clock, since /proc counts only in steps of 10 ms.
func CPU(pid int) (time.Duration, error) {
	const scheduled = 2 // the clock that clock_getcpuclockid(3) names
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|scheduled), &used); err != nil {
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
}
