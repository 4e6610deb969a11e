//go:build unix

package launch

import "syscall"

// Freeze suspends the daemon until [Daemon.Thaw], with its sockets left open.
func (d *Daemon) Freeze() error { return d.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen daemon go on.
func (d *Daemon) Thaw() error { return d.Signal(syscall.SIGCONT) }
