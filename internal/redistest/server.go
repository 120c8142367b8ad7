package redistest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// ErrNotInstalled means that there is no Redis to start.
var ErrNotInstalled = errors.New("no redis-server on the PATH, and RATELIMIT_REDIS_SERVER is not set")

// Server is one redis-server process. It saves nothing to disk unless told to.
type Server struct {
	*Process
	Addr string

	role    role
	binary  string
	dir     string
	port    int
	clients clients
}

// role is what sets a data server and a sentinel apart.
type role struct {
	config   string
	args     []string
	readyLog string
}

const dataConfig = `save ""
repl-diskless-sync-delay 0
repl-ping-replica-period 1
`

// Launch starts a server. The extra arguments go to redis-server.
func Launch(extraArgs ...string) (*Server, error) {
	return launch(role{config: dataConfig, args: extraArgs, readyLog: "Server initialized"})
}

func launch(r role) (*Server, error) {
	binary, err := findBinary()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		return nil, err
	}
	s := &Server{role: r, binary: binary, dir: dir}
	if err := s.startOnFreePort(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

func findBinary() (string, error) {
	chosen := os.Getenv("RATELIMIT_REDIS_SERVER")
	path, err := exec.LookPath(cmp.Or(chosen, "redis-server"))
	switch {
	case err == nil:
		return filepath.Abs(path)
	case chosen == "":
		return "", ErrNotInstalled
	default:
		return "", fmt.Errorf("RATELIMIT_REDIS_SERVER: %w", err)
	}
}

func (s *Server) startOnFreePort() (err error) {
	if err := os.WriteFile(filepath.Join(s.dir, "redis.conf"), []byte(s.role.config), 0o600); err != nil {
		return err
	}
	for range 3 { // another process may take the port first
		if s.port, err = findFreePort(); err != nil {
			return err
		}
		s.Addr = formatAddress(s.port)
		if err = s.start(); err == nil {
			break
		}
	}
	return err
}

func (s *Server) start() error {
	log, err := os.Create(filepath.Join(s.dir, "redis.log"))
	if err != nil {
		return err
	}
	defer log.Close()

	args := []string{"redis.conf", "--bind", host, "--port", strconv.Itoa(s.port)}
	cmd := exec.Command(s.binary, slices.Concat(args, s.role.args)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	process, err := Spawn(cmd)
	if err != nil {
		return err
	}
	if err := process.waitForLog(log.Name(), s.role.readyLog); err != nil {
		process.Kill()
		return err
	}
	s.Process = process
	return nil
}

// Restart kills the server if it is running, and starts it on the same port. It returns once the server
// listens, which is before it has loaded any saved data.
func (s *Server) Restart() error {
	s.Kill()
	return s.start()
}

// Client returns a new client with default options, which is closed with the server.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.clients.add(client)
	return client
}

// Close ends the server and its clients, and removes its files.
func (s *Server) Close() {
	s.clients.close()
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

// expectReply runs a command, and returns an error unless its reply contains the text.
func expectReply(client *redis.Client, text string, command ...any) error {
	reply, err := client.Do(context.Background(), command...).Result()
	if err != nil {
		return fmt.Errorf("%v: %w", command, err)
	}
	if !strings.Contains(fmt.Sprint(reply), text) {
		return fmt.Errorf("%v: no %q in %v", command, text, reply)
	}
	return nil
}

// clients holds the open clients that were returned to callers.
type clients struct {
	mu   sync.Mutex
	open []redis.UniversalClient
}

func (c *clients) add(client redis.UniversalClient) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = append(c.open, client)
}

func (c *clients) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range c.open {
		_ = client.Close() // its user may have closed it
	}
	c.open = nil
}
