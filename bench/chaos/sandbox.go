//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// sandboxVariable tells the harness that it runs in namespaces of its own, and
// names its data folder.
const sandboxVariable = "MILLRACE_CHAOS_SANDBOX"

var (
	errNoSandbox = errors.New("namespaces are not permitted")
	errReported  = errors.New("the sandboxed run failed, and has said why")
)

// powers holds why each privileged operation can't be used, or nil.
type powers struct{ mount, network error }

func denied(why error) powers { return powers{mount: why, network: why} }

// rerunInSandbox runs the harness again in new network and mount namespaces.
// The kernel removes their links, rules and mounts however the run ends, and
// the machine's own are out of its reach.
func rerunInSandbox(ctx context.Context, dir string, args []string, out io.Writer) error {
	if _, err := exec.LookPath("ip"); err != nil {
		return fmt.Errorf("%w without iproute2: %w", errNoSandbox, err)
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()

	// A trial shows whether the new network would have a loopback at all.
	trial := exec.Command("ip", "link", "set", "lo", "up")
	trial.SysProcAttr = sandboxAttributes()
	if err := trial.Run(); err != nil {
		return fmt.Errorf("%w: %w", errNoSandbox, err)
	}

	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.SysProcAttr = sandboxAttributes()
	cmd.Env = append(os.Environ(), sandboxVariable+"="+dir)
	cmd.Stdout, cmd.Stderr = out, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err := cmd.Run()
	if err != nil && cmd.ProcessState != nil && cmd.ProcessState.Exited() {
		return errReported
	}
	return err
}

func sandboxAttributes() *syscall.SysProcAttr {
	a := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	if os.Geteuid() != 0 {
		a.Cloneflags |= syscall.CLONE_NEWUSER
		a.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		a.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return a
}

// probePowers readies the sandbox, and tries each privileged operation once.
func probePowers(dir string) (powers, error) {
	if err := execute("ip", "link", "set", "lo", "up"); err != nil {
		return powers{}, err
	}
	return powers{mount: probeMount(dir), network: probeNetwork(dir)}, nil
}

func probeMount(dir string) error {
	if err := mountSmallDisk(dir); err != nil {
		return err
	}
	return unmount(dir)
}

func probeNetwork(dir string) error {
	n, err := newNetwork(dir)
	if err != nil {
		return err
	}
	defer n.close()
	h, err := n.addHost()
	if err != nil {
		return err
	}
	return h.block([]string{n.clientIP()})
}

// smallDiskBytes holds a node's backlog with room to spare, and fills at once.
const smallDiskBytes = 64 << 20

func mountSmallDisk(dir string) error {
	return os.NewSyscallError("mount", syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", smallDiskBytes)))
}

func unmount(path string) error {
	return os.NewSyscallError("umount", syscall.Unmount(path, syscall.MNT_DETACH))
}

// fill takes all the free space of the small disk at dir, and returns the file
// that holds it.
func fill(dir string) (string, error) {
	f, err := os.OpenFile(filepath.Join(dir, "ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return "", err
	}
	defer f.Close()
	block := make([]byte, 1<<20)
	for range smallDiskBytes/len(block) + 1 {
		if _, err = f.Write(block); err != nil {
			break
		}
	}
	if !errors.Is(err, syscall.ENOSPC) {
		return "", errors.Join(fmt.Errorf("%s did not fill", dir), err)
	}
	return f.Name(), nil
}

func execute(argv ...string) error {
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(argv, " "), err, excerpt(string(out)))
	}
	return nil
}
