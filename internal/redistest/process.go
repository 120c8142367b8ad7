package redistest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// waitTimeout is long because tests share their machine. It is reached only on failure.
const waitTimeout = 30 * time.Second

// Process is a child process that, on Linux, cannot outlive its parent.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts cmd.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	dieWithParent(cmd)
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux ties the child to the thread that started it, so that thread has to last as long.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // being killed is the usual end
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill ends the process as a crash would, and waits until it has gone. It may be called again.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only when it has already ended
	<-p.exited
}

// waitForLog waits for the process to write the text to its log. Unlike a PING, that cannot be answered by
// another program on the same port, and needs no password or certificate.
func (p *Process) waitForLog(path, text string) error {
	deadline := time.After(waitTimeout)
	var failure string
	for {
		log, err := os.ReadFile(path)
		switch {
		case err != nil:
			return err
		case failure != "":
			return fmt.Errorf("%s %s:\n%s", filepath.Base(p.cmd.Path), failure, log)
		case bytes.Contains(log, []byte(text)):
			return nil
		}
		select {
		case <-p.exited:
			failure = "exited"
		case <-deadline:
			failure = "did not start in time"
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// waitUntil polls until check returns nil.
func waitUntil(check func() error) error {
	deadline := time.Now().Add(waitTimeout)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
