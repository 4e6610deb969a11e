package launch

import (
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
)

// childAttributes makes a child die with its parent, and keeps the terminal's
// Ctrl-C from it: when and how it stops is up to the parent.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// Addresses come in blocks 127.x.y.0/24. A process claims a block by binding an
// abstract unix socket named after it, which the kernel frees at exit.
const (
	firstBlock    = 2 << 8              // 127.0.x.x and 127.1.x.x are left to the system
	blockCount    = 255<<8 - firstBlock // up to 127.254.255.0
	hostsPerBlock = 254
	maxClaimTries = 1024 // blocks to try before settling for sharedLoopback
)

var loopback struct {
	sync.Mutex
	claims []net.PacketConn // kept reachable, or the collector would close them
	prefix string           // of the newest claim
	left   int              // its addresses not yet handed out
}

func nextLoopback() string {
	loopback.Lock()
	defer loopback.Unlock()
	if loopback.left == 0 && !claimBlockLocked() {
		return sharedLoopback
	}
	loopback.left--
	return fmt.Sprintf("%s.%d", loopback.prefix, hostsPerBlock-loopback.left)
}

func claimBlockLocked() bool {
	for try := range maxClaimTries {
		block := firstBlock + (os.Getpid()+try)%blockCount
		prefix := fmt.Sprintf("127.%d.%d", block>>8, block&0xff)
		if claim, err := net.ListenPacket("unixgram", "@millrace-loopback-"+prefix); err == nil {
			loopback.claims = append(loopback.claims, claim)
			loopback.prefix, loopback.left = prefix, hostsPerBlock
			return true
		}
	}
	return false
}
