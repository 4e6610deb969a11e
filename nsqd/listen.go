package nsqd

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"
)

// probeTimeout bounds the check of whether a socket file is still in use.
const probeTimeout = time.Second

// listen opens the address of the given flag: host:port, or else the path of a
// unix socket. For an empty address it returns nil.
func listen(flag, address string) (l net.Listener, err error) {
	_, _, notHostPort := net.SplitHostPort(address)
	switch {
	case address == "":
		return nil, nil
	case notHostPort == nil:
		l, err = net.Listen("tcp", address)
	default:
		removeStaleSocket(address)
		l, err = net.Listen("unix", address)
	}
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return l, nil
}

// removeStaleSocket removes a socket file that a killed process left behind.
// Anything else at path stays, and listening there will fail.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.DialTimeout("unix", path, probeTimeout)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(path)
	}
}

func addrOf(l net.Listener) net.Addr {
	if l == nil {
		return nil
	}
	return l.Addr()
}

// portOf returns l's port, or otherwise if l is a unix socket or nil.
func portOf(l net.Listener, otherwise int) int {
	if addr, ok := addrOf(l).(*net.TCPAddr); ok {
		return addr.Port
	}
	return otherwise
}
