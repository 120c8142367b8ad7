package regionstore_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/cachedstore"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
	"github.com/ratelimit/ratelimit/internal/store/regionstore"
)

const (
	year = 366 * 24 * time.Hour
	// onCloseOnly is a sync interval that does not elapse during a test.
	onCloseOnly = time.Hour
)

var discardLogger = slog.New(slog.DiscardHandler)

func newRedisStore(t *testing.T, client redis.UniversalClient) *redisstore.Store {
	s := redisstore.New(client, redisstore.Config{Timeout: time.Minute, Logger: discardLogger})
	t.Cleanup(s.Close)
	return s
}

func newStore(t *testing.T, local redis.UniversalClient, regions map[string]redis.UniversalClient, interval time.Duration) *regionstore.Store {
	s := regionstore.New(cachedstore.New(newRedisStore(t, local), 1000), regionstore.Config{
		Local: local, Regions: regions, Prefix: "rl", MaxKeys: 1000, SyncInterval: interval, Timeout: time.Minute, Logger: discardLogger,
	})
	t.Cleanup(s.Close)
	return s
}

func connect(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newOp(name string, limit algorithms.Limit, cost int64) store.Op {
	spec := counter.Spec(limit)
	return store.Op{Key: []byte("rl:{" + name + "}" + spec.ID()), Spec: spec, Cost: cost, MaxUsed: spec.Capacity(), OnFailure: store.FailClosed}
}

func listOps(window time.Duration, cost int64) []store.Op {
	const name = "a"
	return []store.Op{
		newOp(name, algorithms.FixedWindow(100, window), cost), newOp(name, algorithms.SlidingLog(100, window), cost),
		newOp(name, algorithms.SlidingWindow(100, window), cost), newOp(name, algorithms.TokenBucket(100, window), cost),
	}
}

func admit(t *testing.T, s store.Store, op store.Op) store.Result {
	t.Helper()
	results := make([]store.Result, 1)
	if err := s.Admit(context.Background(), []store.Op{op}, results, nil); err != nil || results[0].Err != nil {
		t.Fatalf("error = %v, result = %+v", err, results[0])
	}
	return results[0]
}

func refund(s store.Store, op store.Op, receipt store.Receipt) {
	adjustment := store.Adjustment{Key: op.Key, Spec: op.Spec, Units: -op.Cost, Receipt: receipt}
	_ = s.Adjust(context.Background(), []store.Adjustment{adjustment}, make([]store.Result, 1), nil) // fails only if the context ends
}

func expectUsed(t *testing.T, s store.Store, op store.Op, expected int64) {
	t.Helper()
	op.DryRun = true
	result := admit(t, s, op)
	if used := op.Spec.Used(result.State, result.NowMicros); used != expected {
		t.Errorf("%s: used = %d, expected %d", op.Key, used, expected)
	}
}

func waitUntil(t *testing.T, description string, isSatisfied func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !isSatisfied(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timeout waiting until %s", description)
		}
	}
}

func waitUntilReplicated(t *testing.T, s *regionstore.Store) {
	t.Helper()
	waitUntil(t, "no region has a backlog", func() bool {
		return !slices.ContainsFunc(s.Statuses(), func(status regionstore.Status) bool { return status.Backlog > 0 })
	})
}

// A fixture is a store with one other region, which it reaches through link.
type fixture struct {
	*regionstore.Store
	link   *redistest.Link
	remote store.Store // a direct connection to the region
}

func newFixture(t *testing.T, interval time.Duration) *fixture {
	server := redistest.Start(t)
	link := redistest.StartLink(t, server.Addr)
	regions := map[string]redis.UniversalClient{"eu": connect(t, redis.Options{Addr: link.Addr})}
	return &fixture{newStore(t, redistest.Start(t).Client(), regions, interval), link, newRedisStore(t, server.Client())}
}

func TestClose_DeliversNetUsage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, onCloseOnly)
	for _, op := range listOps(year, 7) {
		refund(f, op, store.Receipt{}) // stops at 0, and so must not cancel the later charges
		admit(t, f, op)
		refund(f, op, admit(t, f, op).Receipt)
		admit(t, f, op)
		expectUsed(t, f.remote, op, 0)
	}
	if status := f.Statuses()[0]; status.Backlog != 4 || status.Lag == 0 {
		t.Errorf("status = %+v, expected a backlog of 4 and a lag", status)
	}
	f.Close()
	for _, op := range listOps(year, 7) {
		expectUsed(t, f.remote, op, 14)
	}
}

func TestClose_SplitsDeliveriesAtMaxOps(t *testing.T) {
	t.Parallel()
	const keyCount = 100
	f, limit := newFixture(t, onCloseOnly), algorithms.FixedWindow(10, year)
	for i := range keyCount {
		op := newOp(strconv.Itoa(i), limit, 1)
		refund(f, op, store.Receipt{}) // a second adjustment for each key
		admit(t, f, op)
	}
	f.Close()
	for i := range keyCount {
		expectUsed(t, f.remote, newOp(strconv.Itoa(i), limit, 1), 1)
	}
}

func TestDelivery_LostReplyCountsOnce(t *testing.T) {
	t.Parallel()
	f, ops := newFixture(t, 50*time.Millisecond), listOps(year, 7)
	for _, op := range ops {
		admit(t, f, op)
	}
	waitUntilReplicated(t, f.Store)

	f.link.Set(redistest.Condition{Reply: redistest.NoReply})
	var receipts []store.Receipt
	for _, op := range ops {
		admit(t, f, op)
		receipts = append(receipts, admit(t, f, op).Receipt)
	}
	waitUntil(t, "a delivery fails", func() bool { return f.Statuses()[0].Err != nil })
	for i, op := range ops {
		refund(f, op, receipts[i])
	}
	f.link.Set(redistest.Condition{})
	waitUntilReplicated(t, f.Store)
	for _, op := range ops {
		expectUsed(t, f.remote, op, 14)
	}
	if status := f.Statuses()[0]; status.Dropped != 0 || status.Lag != 0 {
		t.Errorf("status = %+v, expected nothing dropped and no lag", status)
	}
}

func TestDelivery_OmitsExpiredUsage(t *testing.T) {
	t.Parallel()
	const window = 400 * time.Millisecond
	f := newFixture(t, onCloseOnly)
	for _, op := range listOps(window, 100) {
		admit(t, f, op)
	}
	time.Sleep(2 * window)
	f.Close()
	for _, op := range listOps(window, 100) {
		expectUsed(t, f.remote, op, 0)
	}
}

// Only the last violation is replicated, as when the earlier ones expired during a partition.
func TestDelivery_BanStartsWithoutEarlierViolations(t *testing.T) {
	t.Parallel()
	local, remote := redistest.Start(t).Client(), redistest.Start(t).Client()
	s := newStore(t, local, map[string]redis.UniversalClient{"eu": remote}, onCloseOnly)
	op := newOp("a", algorithms.FixedWindow(1, year), 2)
	op.Ban = store.BanCheck{Key: []byte("rl:{a}0b"), Spec: counter.NewBanSpec(3, time.Hour, time.Hour, time.Hour), CountsViolation: true}
	unreplicated := newRedisStore(t, local)
	admit(t, unreplicated, op)
	admit(t, unreplicated, op)
	admit(t, s, op)
	s.Close()
	if op.DryRun = true; admit(t, newRedisStore(t, remote), op).BanEndMicros == 0 {
		t.Error("the region has no ban")
	}
}

func TestDelivery_IsNotForwarded(t *testing.T) {
	t.Parallel()
	us, eu, op := redistest.Start(t).Client(), redistest.Start(t).Client(), newOp("a", algorithms.FixedWindow(100, year), 1)
	stores := []*regionstore.Store{
		newStore(t, us, map[string]redis.UniversalClient{"eu": eu}, time.Millisecond),
		newStore(t, eu, map[string]redis.UniversalClient{"us": us}, time.Millisecond),
	}
	for i := range 10 {
		admit(t, stores[i%2], op)
		waitUntilReplicated(t, stores[i%2])
	}
	for _, s := range stores {
		expectUsed(t, s, op, 10)
	}
}

func TestDelete_DiscardsPendingUsage(t *testing.T) {
	t.Parallel()
	f, op := newFixture(t, onCloseOnly), newOp("a", algorithms.FixedWindow(100, year), 7)
	admit(t, f.remote, op)
	admit(t, f, op)
	if err := f.Delete(t.Context(), []string{string(op.Key)}); err != nil {
		t.Fatal(err)
	}
	expectUsed(t, f, op, 0)
	f.Close()
	expectUsed(t, f.remote, op, 0)
}

func TestIdentity_DuplicatesReceiveNothing(t *testing.T) {
	t.Parallel()
	local, remote, op := redistest.Start(t), redistest.Start(t), newOp("a", algorithms.FixedWindow(100, year), 7)
	otherDatabase := connect(t, redis.Options{Addr: local.Addr, DB: 1})
	s := newStore(t, local.Client(), map[string]redis.UniversalClient{
		"a-local":    connect(t, redis.Options{Addr: redistest.StartLink(t, local.Addr).Addr}),
		"b-database": otherDatabase,
		"c-remote":   remote.Client(),
		"d-remote":   connect(t, redis.Options{Addr: redistest.StartLink(t, remote.Addr).Addr}),
	}, time.Millisecond)
	admit(t, s, op)
	waitUntilReplicated(t, s)
	for _, client := range []*redis.Client{local.Client(), otherDatabase, remote.Client()} {
		expectUsed(t, newRedisStore(t, client), op, 7)
	}

	statuses := s.Statuses()
	if err := statuses[0].Err; !errors.Is(err, regionstore.ErrDuplicateRegion) || !strings.Contains(err.Error(), `"a-local" is the local Redis`) {
		t.Errorf("a-local: error = %v, expected a duplicate of the local Redis", err)
	}
	if err := statuses[1].Err; err != nil {
		t.Errorf("b-database: error = %v, expected none", err)
	}
	if first, second := statuses[2].Err, statuses[3].Err; (first == nil) == (second == nil) || !errors.Is(errors.Join(first, second), regionstore.ErrDuplicateRegion) {
		t.Errorf("errors = %v and %v, expected exactly one duplicate", first, second)
	}
}
