package launch

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// pipeGrace limits the wait for output after a child has exited, in case a
// process of its own still holds the pipe.
const pipeGrace = 10 * time.Second

// A process is one run of a daemon.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{} // closed once it is gone and all its output is copied
	err    error         // valid once exited is closed
}

func spawn(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.SysProcAttr = childAttributes()
	cmd.WaitDelay = pipeGrace
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that forked
		// ends, so that thread is held for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// terminate asks the process to exit, and reports false if there is no way to ask.
func (p *process) terminate() bool {
	err := p.cmd.Process.Signal(syscall.SIGTERM)
	return err == nil || errors.Is(err, os.ErrProcessDone)
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has exited already
	<-p.exited
}
