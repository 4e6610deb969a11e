package httpapi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// peerOwner returns the user who owns the other end of conn, which is a unix
// socket or a TCP connection within this machine.
func peerOwner(conn net.Conn) (uid int, err error) {
	switch conn := conn.(type) {
	case *net.TCPConn:
		return tcpOwner(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
	case *net.UnixConn:
		return unixPeerOwner(conn)
	}
	return 0, fmt.Errorf("a %T has no owner", conn)
}

func unixPeerOwner(conn *net.UnixConn) (uid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(closed, err); err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}

// The messages of sock_diag(7) for TCP. Ports and addresses are big-endian, and
// all else is in the machine's order.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}
	socketQuery struct {
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                [2]byte
		States           uint32
		ID               socketID
	}
	socketReport struct {
		_     [4]byte
		ID    socketID
		_     [12]byte
		UID   uint32
		Inode uint32
	}
)

var errSocketClosed = errors.New("the caller's socket is closed, or is not on this machine")

// tcpOwner returns the owner of the socket at source that is connected to
// destination. The kernel finds it by hash, however many sockets there are.
func tcpOwner(source, destination netip.AddrPort) (uid int, err error) {
	const anyCookie = ^uint64(0)
	query := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: anyCookie}}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if source.Addr().Unmap().Is4() {
		query.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(query.ID.SourcePort[:], source.Port())
	binary.BigEndian.PutUint16(query.ID.DestinationPort[:], destination.Port())
	copy(query.ID.Source[:], source.Addr().Unmap().AsSlice())
	copy(query.ID.Destination[:], destination.Addr().Unmap().AsSlice())

	report, err := askKernel(query)
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, errSocketClosed
	case err != nil:
		return 0, fmt.Errorf("ask the kernel over AF_NETLINK: %w", err)
	case report.Inode == 0, report.ID.DestinationPort != query.ID.DestinationPort:
		// A socket that its process has closed is reported as root's. For one
		// that has gone, the kernel reports any listener on its port.
		return 0, errSocketClosed
	}
	return int(report.UID), nil
}

func askKernel(query socketQuery) (report socketReport, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return report, err
	}
	defer unix.Close(fd)
	request, _ := binary.Append(nil, binary.NativeEndian, query) // its size is fixed
	if err := unix.Sendto(fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return report, err
	}
	// The kernel has answered by the time that the send returns.
	reply := make([]byte, 1024)
	n, err := unix.Read(fd, reply)
	if err != nil {
		return report, err
	}
	messages, err := syscall.ParseNetlinkMessage(reply[:n])
	if err != nil || len(messages) == 0 {
		return report, unix.EBADMSG
	}
	if messages[0].Header.Type == unix.NLMSG_ERROR {
		return report, unix.Errno(-int32(binary.NativeEndian.Uint32(messages[0].Data)))
	}
	_, err = binary.Decode(messages[0].Data, binary.NativeEndian, &report)
	return report, err
}
