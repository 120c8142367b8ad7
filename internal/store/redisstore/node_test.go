package redisstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/store"
)

// A slowRedis is a client without a server, which admits every op after a round trip.
type slowRedis struct {
	redis.UniversalClient
	roundTrip time.Duration
	// stopsEarly makes every call do nothing, unless its budget is unlimited.
	stopsEarly bool
}

func (r *slowRedis) Pipeline() redis.Pipeliner   { return &slowPipeline{server: r} }
func (r *slowRedis) PoolStats() *redis.PoolStats { return new(redis.PoolStats) }

type slowPipeline struct {
	redis.Pipeliner
	server *slowRedis
	calls  []*call
}

func (p *slowPipeline) Process(_ context.Context, cmd redis.Cmder) error {
	if c, ok := cmd.Args()[len(cmd.Args())-1].(*call); ok {
		p.calls = append(p.calls, c)
	}
	return nil
}

func (p *slowPipeline) Exec(context.Context) ([]redis.Cmder, error) {
	for _, c := range p.calls {
		plan, _ := c.MarshalBinary()
		doneCount, recordCount := len(c.adjustments)+len(c.ops), len(c.keys)
		if plan == nil || p.server.stopsEarly && binary.BigEndian.Uint32(plan[7:]) != math.MaxUint32 {
			doneCount, recordCount = 0, 0
		}
		reply := appendUint(appendUint(appendUint(nil, 7, time.Now().UnixMicro()), 2, int64(doneCount)), 2, int64(recordCount))
		c.cmd.SetVal(string(append(reply, make([]byte, recordCount+6*min(doneCount, len(c.adjustments)))...)))
	}
	time.Sleep(p.server.roundTrip)
	return nil, nil
}

// If the queue were served in order, each batch would reach Redis just in time to run and time out.
func TestNode_OverloadSendsOnlyBatchesThatCanSucceed(t *testing.T) {
	const timeout, duration, requestsPerMilli = 250 * time.Millisecond, 2 * time.Second, 2
	for _, roundTrip := range []time.Duration{40 * time.Millisecond, 100 * time.Millisecond, 160 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			s := New(&slowRedis{roundTrip: roundTrip}, Config{Timeout: timeout, Logger: slog.New(slog.DiscardHandler), OnBreaker: func(string, bool) {
				t.Errorf("round trip %v: the breaker opened", roundTrip)
			}})
			defer s.Close()
			ops := make([]store.Op, store.MaxOps)
			for i := range ops {
				ops[i] = newOp("u", algorithms.FixedWindow(1e9, time.Hour), 1)
			}
			var decidedCount, wastedCount atomic.Int64
			var callers sync.WaitGroup
			for range requestsPerMilli * duration / time.Millisecond {
				time.Sleep(time.Millisecond / requestsPerMilli)
				callers.Go(func() {
					results, startTime := make([]store.Result, len(ops)), time.Now()
					if _ = s.Admit(t.Context(), ops, results, nil); results[0].Err == nil {
						decidedCount.Add(1)
					} else if !results[0].NotExecuted {
						wastedCount.Add(1)
					}
					if elapsed := time.Since(startTime); elapsed > timeout {
						t.Errorf("round trip %v: a request waited %v", roundTrip, elapsed)
					}
				})
			}
			callers.Wait()
			capacity := int64(maxCalls * maxFullBatch / store.MaxOps * duration / roundTrip)
			if decidedCount.Load() < capacity*8/10 || wastedCount.Load() > capacity/10 {
				t.Errorf("round trip %v: %d decided and %d sent but timed out, of a capacity of %d", roundTrip, decidedCount.Load(), wastedCount.Load(), capacity)
			}
		})
	}
}

func TestNode_SplitWorkFinishesWithinTimeout(t *testing.T) {
	for _, roundTrip := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 70 * time.Millisecond, 160 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(t, &slowRedis{roundTrip: roundTrip, stopsEarly: true}, 250*time.Millisecond)
			s.defaultNode.roundTrip = roundTrip
			for range 10 {
				if result := admitOps(t, s, newOp("u", algorithms.SlidingLog(1, time.Hour), 1))[0]; !result.Charged {
					t.Fatalf("round trip %v: %+v", roundTrip, result)
				}
			}
		})
	}
}

func TestExecute_SharesOneTimeoutAmongCalls(t *testing.T) {
	const timeout = 160 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, &slowRedis{roundTrip: 100 * time.Millisecond}, timeout)
		op, results, startTime := newOp("u", tenPerYear, 1), make([]store.Result, 2), time.Now()
		var waited time.Duration
		requireNoError(t, s.Admit(t.Context(), []store.Op{op}, results, &waited))
		requireNoError(t, s.Adjust(t.Context(), []store.Adjustment{newAdjustment(op, -1, store.Receipt{})}, results[1:], &waited))
		if elapsed := time.Since(startTime); results[0].Err != nil || results[1].Err == nil || elapsed != timeout || waited != timeout {
			t.Errorf("results %+v after %v with waited = %v, expected a success and a timeout after %v", results, elapsed, waited, timeout)
		}
		if _ = s.Admit(t.Context(), []store.Op{op}, results, &waited); results[0].Err == nil || waited != timeout+timeout/16 {
			t.Errorf("with no time remaining: %+v with waited = %v, expected a timeout after a sixteenth more", results[0], waited)
		}
	})
}

func TestScheduledClock_DiscountsSchedulingDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := newScheduledClock(256 * time.Millisecond)
		for i, step := range []struct {
			lateness       time.Duration
			runQueueLength int
			expectedMillis int64
		}{
			{0, 100, 16},         // a long run queue alone is no delay
			{time.Second, 0, 20}, // a pause
			{0, 0, 16},
			{time.Second, 3, 20}, // saturation begins
			{0, 100, 4},
			{0, 0, 1},
			{0, 0, 16},
		} {
			before := clock.now()
			time.Sleep(clock.expectTick(before, never) + step.lateness)
			if advance := clock.tick(func() int { return step.runQueueLength }) - before; advance != time.Duration(step.expectedMillis)*time.Millisecond {
				t.Errorf("step %d advanced the clock by %v, expected %d ms", i, advance, step.expectedMillis)
			}
		}
	})
}

func TestScriptDeadline_FollowsLatencyAndClockSteps(t *testing.T) {
	const timeout = 250 * time.Millisecond
	for _, change := range []struct{ requestDelay, replyDelay, clockStep time.Duration }{
		{requestDelay: 100 * time.Millisecond, replyDelay: 100 * time.Millisecond},
		{requestDelay: 200 * time.Millisecond},
		{replyDelay: 200 * time.Millisecond},
		{clockStep: time.Hour},
		{clockStep: -time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			n, b := newStore(t, &slowRedis{}, timeout).defaultNode, &batch{timeout: timeout}
			n.recordReply(n.startCall(b), time.Now().UnixMicro()) // before the change
			var slack time.Duration
			for range 20 {
				b.deadline = n.clock.now() + timeout
				timing := n.startCall(b)
				time.Sleep(change.requestDelay)
				redisTime := time.Now().Add(change.clockStep)
				time.Sleep(change.replyDelay)
				n.recordReply(timing, redisTime.UnixMicro())
				slack = time.UnixMicro(timing.deadlineMicros).Sub(redisTime)
			}
			if maxSlack := timeout - change.requestDelay - change.replyDelay; slack <= 0 || slack > maxSlack {
				t.Errorf("%+v: the deadline is %v after the script ran, expected between 0 and %v", change, slack, maxSlack)
			}
		})
	}
}

func TestRoute_RemovesReplacedNodes(t *testing.T) {
	ring := closeWithTest(t, redis.NewRing(&redis.RingOptions{}))
	s := newStore(t, ring, longTimeout)
	permanent := miniredis.RunT(t).Addr()
	for generation := range 10 {
		ring.SetAddrs(map[string]string{"permanent": permanent, fmt.Sprint(generation): miniredis.RunT(t).Addr()})
		for key := range 100 {
			_, err := s.route(fmt.Sprintf("{%d}", key))
			requireNoError(t, err)
		}
		nodeCount := 0
		for range s.nodes.Range {
			nodeCount++
		}
		if nodeCount > 2 {
			t.Fatalf("%d nodes are known after %d replacements, expected the Ring's 2", nodeCount, generation)
		}
	}
}

func TestTimeoutError_NamesFailedDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cause = "connection refused"
		client := redis.NewClient(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New(cause) }})
		s := New(client, Config{Timeout: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
		results := make([]store.Result, 1)
		requireNoError(t, s.Admit(t.Context(), []store.Op{newOp("a", algorithms.FixedWindow(1, time.Second), 1)}, results, nil))
		if err := results[0].Err; !errors.Is(err, errNoConnection) || !strings.HasSuffix(err.Error(), cause) {
			t.Errorf("error = %v, expected a timeout that ends with %q", err, cause)
		}
		s.Close()
		requireNoError(t, client.Close())
		time.Sleep(time.Minute) // until go-redis has stopped dialing
	})
}
