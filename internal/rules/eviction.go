package rules

import (
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

const (
	evictionCheckInterval = 10 * time.Second
	evictionLogInterval   = time.Minute
)

// An evictionMonitor logs that Redis evicts keys, which resets counters without any error reply.
type evictionMonitor struct {
	logger          *slog.Logger
	nodes           map[string]evictionReport
	hasLoggedNoInfo bool
}

// An evictionReport is the last log entry about one node.
type evictionReport struct {
	evictedKeys int64
	time        time.Time
}

func newEvictionMonitor(logger *slog.Logger) *evictionMonitor {
	return &evictionMonitor{logger: logger, nodes: map[string]evictionReport{}}
}

func (m *evictionMonitor) check(statuses []redisnode.Status, now time.Time) {
	for _, status := range statuses {
		last := m.nodes[status.Name]
		switch memory := status.Memory; {
		case status.Err != nil: // the store logs an outage
		case memory == nil:
			if !m.hasLoggedNoInfo {
				m.hasLoggedNoInfo = true
				m.logger.Warn("ratelimit: Redis does not answer INFO, so the eviction of counters cannot be detected; add +info to the ACL, or use maxmemory-policy noeviction",
					"node", status.Name)
			}
		case memory.EvictedKeys < last.evictedKeys: // the node restarted
			m.nodes[status.Name] = evictionReport{time: last.time}
		case memory.EvictedKeys > last.evictedKeys && now.Sub(last.time) >= evictionLogInterval:
			m.nodes[status.Name] = evictionReport{memory.EvictedKeys, now}
			m.logger.Error("ratelimit: Redis has evicted keys, and a client whose counter is evicted starts from zero; raise maxmemory",
				"node", status.Name, "evicted_keys", memory.EvictedKeys-last.evictedKeys, "maxmemory_policy", memory.Eviction)
		}
	}
}
