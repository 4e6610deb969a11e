//go:build linux

package main

import (
	"io"
	"net"
	"time"
)

const (
	magicV1 = "  V1"
	magicV2 = "  V2"

	dialTimeout = 30 * time.Second
)

// A crowd is a set of connections that have said their piece and stay open.
type crowd []net.Conn

// gather adds n connections to addr, each of which sends opening.
func (c *crowd) gather(addr string, n int, opening string) error {
	for range n {
		conn, err := net.DialTimeout("tcp", addr, dialTimeout)
		if err != nil {
			return err
		}
		*c = append(*c, conn)
		_ = conn.SetWriteDeadline(time.Now().Add(dialTimeout))
		_, _ = io.WriteString(conn, opening) // the daemon may have refused it already
	}
	return nil
}

// leave ends every connection with a reset, as a client that died would.
func (c *crowd) leave() {
	for _, conn := range *c {
		_ = conn.(*net.TCPConn).SetLinger(0)
		conn.Close()
	}
	*c = nil
}
