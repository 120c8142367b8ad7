package redistest

import (
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which a Sentinel knows its master.
const MasterName = "main"

const sentinelConfig = `sentinel monitor %[1]s %[2]s %[3]d 1
sentinel down-after-milliseconds %[1]s 1000
sentinel failover-timeout %[1]s 5000
`

// Sentinel is a master, its replica, and one sentinel that promotes the replica after a second of silence.
type Sentinel struct {
	Master, Replica *Server // as they were at the start
	Monitor         *Server // the sentinel process

	clients clients
}

// LaunchSentinel starts the three servers and waits until a failover could succeed.
func LaunchSentinel() (*Sentinel, error) {
	s := &Sentinel{}
	if err := s.start(); err != nil {
		s.Close()
		return nil, fmt.Errorf("starting a sentinel: %w", err)
	}
	return s, nil
}

func (s *Sentinel) start() (err error) {
	if s.Master, err = Launch(); err != nil {
		return err
	}
	if s.Replica, err = Launch("--replicaof", host, strconv.Itoa(s.Master.port)); err != nil {
		return err
	}
	defer s.Replica.clients.close()
	// A sentinel looks for replicas when it starts, and then only every ten seconds.
	if err := waitForReplication(s.Replica.Client()); err != nil {
		return err
	}

	s.Monitor, err = launch(role{
		config:   fmt.Sprintf(sentinelConfig, MasterName, host, s.Master.port),
		args:     []string{"--sentinel"},
		readyLog: "Sentinel ID is",
	})
	if err != nil {
		return err
	}
	defer s.Monitor.clients.close()
	monitor := s.Monitor.Client()
	return waitUntil(func() error { return expectReply(monitor, "master-link-status:ok", "sentinel", "replicas", MasterName) })
}

// Client returns a new failover client with default options, which is closed with the servers.
func (s *Sentinel) Client() *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    MasterName,
		SentinelAddrs: []string{s.Monitor.Addr},
	})
	s.clients.add(client)
	return client
}

// Close ends the servers and their clients.
func (s *Sentinel) Close() {
	s.clients.close()
	for _, server := range []*Server{s.Monitor, s.Replica, s.Master} {
		if server != nil {
			server.Close()
		}
	}
}
