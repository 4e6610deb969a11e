package main

import "testing"

func TestADirectoryThatCannotBeSyncedIsNoError(t *testing.T) {
	// Like CIFS, procfs answers EINVAL.
	if err := syncDir("/proc/self"); err != nil {
		t.Error(err)
	}
}
