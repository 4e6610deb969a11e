//go:build race

package tcp

import "syscall"

// The race detector learns that a read follows a write from package syscall,
// which raw calls go round. So that it reports no false race in a program that
// embeds the daemon, a raw call has an empty ordinary one beside it.

// beforeRawSend writes to no descriptor, so as not to take the socket's error.
func beforeRawSend() { _, _ = syscall.Write(-1, nil) }

func afterRawReceive(fd uintptr) { _, _ = syscall.Read(int(fd), nil) }
