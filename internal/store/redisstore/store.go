// Package redisstore runs ops in Redis. Each node has a queue, whose waiting ops share a round trip,
// and a circuit breaker. No caller waits for Redis longer than the timeout, regardless of the client's
// options, and no call is sent again unless it certainly has not run.
//
// A request (request.go) joins a batch in its node's queue (node.go). The batch is split into script
// calls (send.go), each of which is encoded (call.go) and decoded (reply.go). timeout.go expires batches on
// the clock of clock.go; breaker.go and outage.go track a failing node.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/store"
)

var (
	errTimeout      = errors.New("no reply within Options.Timeout")
	errNoConnection = errors.New("no connection within Options.Timeout")
	errQueueFull    = errors.New("too many requests are waiting for Redis")
	errNoOwner      = errors.New("no live node of the Redis Cluster serves the key's slot")
	errSlotsLoaded  = errors.New("not sent, because the Cluster's slots had yet to be loaded")
	errClosed       = errors.New("the limiter is closed")
)

// Config configures a Store. The callbacks may be nil, and must not panic.
type Config struct {
	Timeout   time.Duration
	Logger    *slog.Logger
	OnCall    func(node string, opCount int, elapsed time.Duration, err error)
	OnBreaker func(node string, isOpen bool)
}

// A Store implements [store.Store] on Redis in any topology. It ignores the ops' OnFailure and SyncInterval.
type Store struct {
	Config
	client redis.UniversalClient

	// defaultNode is the only node of a single server, or the one whose first batch loads a Cluster's slots.
	defaultNode *node
	nodes       sync.Map // *redis.Client to *node
	canRoute    atomic.Bool
	slotMap     atomic.Pointer[cachedSlotMap]
	outageCount atomic.Int32
	sequence    atomic.Uint64
	// logReaders bounds how many callers read a long sliding log at once.
	logReaders     chan struct{}
	failedReleases releaseBacklog

	readyNodes chan *node // to idle workers
	isClosed   atomic.Bool
	batches    sync.WaitGroup
	goroutines sync.WaitGroup
	spawnMu    sync.Mutex      // orders spawn and cancel
	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
}

var _ store.Store = (*Store)(nil)

// New returns a Store on client, to which it adds a dial hook. It does no I/O.
func New(client redis.UniversalClient, config Config) *Store {
	s := &Store{Config: config, client: client, readyNodes: make(chan *node), logReaders: make(chan struct{}, maxLogReaders)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.defaultNode = s.newNode(client, "")
	_, isRing := client.(*redis.Ring)
	s.canRoute.Store(isRing)
	return s
}

// Close implements [store.Store].
func (s *Store) Close() {
	s.isClosed.Store(true)
	s.defaultNode.waitForEnqueues()
	for _, n := range s.nodes.Range {
		n.(*node).waitForEnqueues()
	}
	s.batches.Wait()
	s.spawnMu.Lock()
	s.cancel()
	s.spawnMu.Unlock()

	// The store's own calls end within a few timeouts. One that a Cluster client makes for itself may not.
	stopped := make(chan struct{})
	go func() {
		s.goroutines.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(4*s.Timeout + time.Second):
	}
}

// spawn runs task in a goroutine that Close waits for. It does nothing after Close.
func (s *Store) spawn(task func()) {
	s.spawnMu.Lock()
	defer s.spawnMu.Unlock()
	if s.ctx.Err() == nil {
		s.goroutines.Go(task)
	}
}

// startWorker passes a node that has a batch ready to an idle worker, or to a new one. Workers persist,
// because go-redis would grow a new goroutine's stack several times in each call.
func (s *Store) startWorker(n *node) {
	select {
	case s.readyNodes <- n:
	default:
		s.goroutines.Go(func() {
			for {
				n.drainQueue()
				select {
				case n = <-s.readyNodes:
				case <-s.ctx.Done():
					return
				}
			}
		})
	}
}

// recoverHookPanic, when deferred, stores in *err a panic in a hook of the application's client.
func recoverHookPanic(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("panic in a call to Redis: %v", value)
	}
}
