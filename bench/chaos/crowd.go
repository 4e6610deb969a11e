//go:build linux

package main

import (
	"io"
	"net"
	"time"

	"github.com/millrace/millrace/pkg/launch"
)

const (
	magicV1 = "  V1"
	magicV2 = "  V2"

	dialTimeout = 30 * time.Second

	// perSource is how many connections of a large crowd share a loopback
	// address. The kernel is slow to find one of an address's last ports.
	perSource = 4000
)

// A crowd is a set of connections that have said their piece and stay open.
type crowd []net.Conn

// gather adds n connections to addr, each of which sends opening.
func (c *crowd) gather(addr string, n int, opening string) error {
	dialer := net.Dialer{Timeout: dialTimeout}
	for i := 1; i <= n; i++ {
		if i%perSource == 0 {
			dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(launch.Loopback())}
		}
		conn, err := dialer.Dial("tcp", addr)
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
