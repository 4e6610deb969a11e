//go:build !linux

package tcp

import "net"

func newTransport(socket net.Conn) transport { return newStream(socket) }
