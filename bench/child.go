package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A child is this program run again with a job in jobVariable. It sends one message when it is ready, one for
// each duration that it reads from standard input, and a last one at EOF.
const jobVariable = "RATELIMIT_BENCH_JOB"

type job struct {
	Trial *trialJob
	Proxy *proxyJob
}

type message struct {
	Measurements measurements
	Addr         string
	Error        string
}

type child struct {
	process *redistest.Process
	input   io.WriteCloser
	output  *os.File
	decoder *json.Decoder
}

// startChild runs the bench binary at path and waits until it is ready.
func startChild(path string, j job, environment ...string) (_ *child, ready message, _ error) {
	encoded, err := json.Marshal(j)
	if err != nil {
		return nil, ready, err
	}
	cmd := exec.Command(path)
	cmd.Env = append(append(os.Environ(), environment...), jobVariable+"="+string(encoded))
	c := &child{}
	if c.input, err = cmd.StdinPipe(); err != nil {
		return nil, ready, err
	}
	if c.process, c.output, err = spawnWithOutput(cmd); err != nil {
		return nil, ready, err
	}
	c.decoder = json.NewDecoder(c.output)
	if ready, err = c.receiveMessage(); err != nil {
		_ = c.stop()
		return nil, ready, err
	}
	return c, ready, nil
}

// spawnWithOutput returns the standard output of cmd. Unlike StdoutPipe, it stays readable after cmd has exited.
func spawnWithOutput(cmd *exec.Cmd) (*redistest.Process, *os.File, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer writer.Close()
	cmd.Stdout = writer
	if cmd.Stderr == nil {
		cmd.Stderr = os.Stderr
	}
	process, err := redistest.Spawn(cmd)
	if err != nil {
		return nil, nil, errors.Join(err, reader.Close())
	}
	return process, reader, nil
}

func (c *child) receiveMessage() (message, error) {
	var m message
	if err := c.decoder.Decode(&m); err != nil {
		return m, fmt.Errorf("child process exited early: %w", err)
	}
	if m.Error != "" {
		return m, errors.New(m.Error)
	}
	return m, nil
}

func (c *child) requestIteration(duration time.Duration) (message, error) {
	if err := json.NewEncoder(c.input).Encode(duration); err != nil {
		return message{}, err
	}
	return c.receiveMessage()
}

func (c *child) stop() error {
	defer c.output.Close()
	defer c.process.Kill()
	c.input.Close()
	_, err := c.receiveMessage()
	return err
}

func isChild() bool { return os.Getenv(jobVariable) != "" }

func runChild() error {
	var j job
	if err := json.Unmarshal([]byte(os.Getenv(jobVariable)), &j); err != nil {
		return err
	}
	var err error
	if j.Proxy != nil {
		err = j.Proxy.runProxy()
	} else {
		err = j.Trial.runTrial()
	}
	var last message
	if err != nil {
		last.Error = err.Error()
	}
	return sendMessage(last)
}

func sendMessage(m message) error { return json.NewEncoder(os.Stdout).Encode(m) }
