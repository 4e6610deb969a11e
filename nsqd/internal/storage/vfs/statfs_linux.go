package vfs

import "syscall"

// blockSize returns the unit of st's counts. Bsize is only the best size for a
// transfer, and on virtiofs is 256 times as large.
func blockSize(st *syscall.Statfs_t) int64 { return int64(st.Frsize) } //nolint:unconvert // the type differs by processor
