package tcp

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A direct transport makes its own system calls on a plain socket. They never
// block, so it need not tell the scheduler of them, which with synchronous
// clients saves most of the thread wake-ups.
type direct struct {
	raw          syscall.RawConn
	reportsQueue bool // TCP_INQ is on: each read tells how much it left

	// The state of the send in progress. It lives here, as does the method
	// value, so that a send allocates nothing.
	unsent  [2][]byte
	sendErr error
	trySend func(fd uintptr) bool
}

func newTransport(socket net.Conn) transport {
	sc, ok := socket.(syscall.Conn)
	if !ok {
		return newStream(socket)
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return newStream(socket)
	}
	d := &direct{raw: raw}
	_ = raw.Control(func(fd uintptr) { // fails only if already closed
		d.reportsQueue = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_INQ, 1) == nil
	})
	d.trySend = d.sendUntilBlocked
	return d
}

// receive stays inside one RawConn.Read, because each new one forgets that the
// poller saw the socket become readable. Within one, whatever arrives after a
// read ends the next wait, so it is safe to wait without first getting EAGAIN
// provided that the read left nothing behind. The kernel says whether it left
// data or an EOF, and a reset would have failed the answer.
func (d *direct) receive(in *inbox, process processFunc) error {
	var err error
	waitErr := d.raw.Read(func(fd uintptr) (done bool) {
		for {
			n, drained, readErr := d.recv(fd, in.space())
			in.add(n)
			switch {
			case errors.Is(readErr, unix.EAGAIN):
				return false
			case errors.Is(readErr, unix.EINTR):
				continue
			case readErr != nil:
				err = &net.OpError{Op: "read", Err: os.NewSyscallError("recvmsg", readErr)}
				return true
			case n == 0:
				err = io.EOF
				return true
			}
			var answered bool
			if answered, err = process(); err != nil || answered && drained {
				return err != nil
			}
		}
	})
	if waitErr != nil {
		return waitErr
	}
	return err
}

// gather raises the socket's low-water mark while it pauses, so that the small
// writes that it waits for do not each wake the poller.
func (d *direct) gather() {
	if d.reportsQueue {
		_ = d.raw.Control(raiseLowWater) // fails only if already closed
		defer func() { _ = d.raw.Control(lowerLowWater) }()
	}
	time.Sleep(gatherPause)
}

// gatherLowWater is more than a trickle brings in one pause.
const gatherLowWater = 16 << 10

// A TCP socket accepts any low-water mark.
func raiseLowWater(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, gatherLowWater)
}

func lowerLowWater(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) }

// recv reads once. drained means that neither data nor an EOF was left.
func (d *direct) recv(fd uintptr, p []byte) (n int, drained bool, err error) {
	var control struct {
		header unix.Cmsghdr
		queued [8]byte
	}
	iov := iovec(p)
	msg := unix.Msghdr{Iov: &iov, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control))}
	if d.reportsQueue { // else the room would let a unix socket's client pass us descriptors
		msg.SetControllen(int(unsafe.Sizeof(control)))
	}
	r, _, errno := syscall.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&msg)), 0)
	if errno != 0 {
		return 0, false, errno
	}
	afterRawReceive(fd)
	reported := control.header.Level == unix.IPPROTO_TCP && control.header.Type == unix.TCP_CM_INQ
	return int(r), reported && binary.NativeEndian.Uint32(control.queued[:]) == 0, nil
}

func (d *direct) send(head, body []byte) error {
	d.unsent, d.sendErr = [2][]byte{head, body}, nil
	err := d.raw.Write(d.trySend)
	d.unsent = [2][]byte{}
	if err != nil {
		return err
	}
	return d.sendErr
}

func (d *direct) sendUntilBlocked(fd uintptr) (done bool) {
	beforeRawSend()
	for head, body := &d.unsent[0], &d.unsent[1]; len(*head)+len(*body) > 0; {
		iov := [2]unix.Iovec{iovec(*head), iovec(*body)}
		msg := unix.Msghdr{Iov: &iov[0], Iovlen: 2}
		r, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&msg)), unix.MSG_NOSIGNAL)
		switch errno {
		case 0:
			ofHead := min(int(r), len(*head))
			*head, *body = (*head)[ofHead:], (*body)[int(r)-ofHead:]
		case unix.EINTR:
		case unix.EAGAIN:
			return false
		default:
			d.sendErr = &net.OpError{Op: "write", Err: os.NewSyscallError("sendmsg", errno)}
			return true
		}
	}
	return true
}

func (*direct) finish() {}

func iovec(p []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(p)}
	v.SetLen(len(p))
	return v
}
