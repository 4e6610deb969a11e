//go:build !linux

package launch

import "syscall"

func childAttributes() *syscall.SysProcAttr { return nil }

func nextLoopback() string { return sharedLoopback }
