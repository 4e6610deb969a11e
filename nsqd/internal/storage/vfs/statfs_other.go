//go:build unix && !linux

package vfs

import "syscall"

// blockSize returns the unit of st's counts.
func blockSize(st *syscall.Statfs_t) int64 { return int64(st.Bsize) }
