package vfs

import (
	"syscall"
	"testing"
)

func TestAvailable(t *testing.T) {
	for _, tc := range []struct {
		name string
		st   syscall.Statfs_t
		want int64
	}{
		{"ramfs states no size", syscall.Statfs_t{Bsize: 4096, Frsize: 4096}, Unlimited},
		{"a full disk has a size", syscall.Statfs_t{Bsize: 4096, Frsize: 4096, Blocks: 100}, 0},
		{"virtiofs counts in Frsize", syscall.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Blocks: 100, Bavail: 10}, 40960},
	} {
		if got := available(&tc.st); got != tc.want {
			t.Errorf("%s: got %d, want %d", tc.name, got, tc.want)
		}
	}
}
