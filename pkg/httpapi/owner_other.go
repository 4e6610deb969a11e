//go:build !linux

package httpapi

import "net"

func peerOwner(net.Conn) (uid int, err error) { return 0, errNoOwners }
