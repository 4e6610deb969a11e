package procfs

import (
	"os"
	"testing"
)

func TestReadsThisProcess(t *testing.T) {
	if used, err := CPU(os.Getpid()); used <= 0 || err != nil {
		t.Errorf("CPU = %v, %v", used, err)
	}
	for name, read := range map[string]func(int) (int64, error){"Resident": Resident, "Peak": Peak} {
		if bytes, err := read(os.Getpid()); bytes < 1<<20 || err != nil {
			t.Errorf("%s = %d, %v; want at least 1 MiB", name, bytes, err)
		}
		if _, err := read(-1); err == nil {
			t.Errorf("%s read a process that does not exist", name)
		}
	}
}
