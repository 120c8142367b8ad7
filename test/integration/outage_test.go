package integration_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestRedis_ScriptFlushCausesNoError(t *testing.T) {
	rltest.ForEachBackend(t, rltest.SingleNodeBackends, func(t *testing.T, fixture *rltest.Fixture) {
		l, p := fixture.NewLimiter(nil), newDailyPolicy(ratelimit.FailClosed)
		countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
		if err := fixture.Client.ScriptFlush(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
		countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
		expectCount(t, "used", getUsed(t, l, p, outageUserKey), 2)
	})
}

func TestRedis_RestartBetweenRequestsCausesNoError(t *testing.T) {
	server := redistest.Start(t)
	l, p := rltest.NewLimiter(t, server.Client(), nil), newDailyPolicy(ratelimit.FailClosed)
	for range 3 {
		expectCount(t, "admitted", countAdmittedBy(t, 1, l, p, ratelimit.FromRedis), 1)
		if err := server.Restart(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOutage_AtStartup(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Kill()
	var log rltest.Log
	l := rltest.NewLimiter(t, server.Client(), &ratelimit.Options{Timeout: 250 * time.Millisecond, Logger: log.NewLogger()})
	local := newDailyPolicy(ratelimit.FailLocal)
	expectCount(t, "FailLocal admitted", countAdmittedBy(t, 4, l, local, ratelimit.FromFailureMode), 4)
	expectCount(t, "FailOpen admitted", countAdmittedBy(t, 20, l, newDailyPolicy(ratelimit.FailOpen), ratelimit.FromFailureMode), 20)
	expectCount(t, "FailClosed admitted", countAdmittedBy(t, 20, l, newDailyPolicy(ratelimit.FailClosed), ratelimit.FromFailureMode), 0)

	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	log.WaitForRecovery(t)
	inspector := rltest.NewLimiter(t, server.Client(), nil)
	rltest.WaitUntil(t, "all local admissions are flushed, including the first", func() bool { return getUsed(t, inspector, local, outageUserKey) == 4 })
}

// The client has no read timeout, so only Options.Timeout can end the call.
func TestOutage_UnresponsiveRedisTimesOut(t *testing.T) {
	t.Parallel()
	for _, connected := range []bool{false, true} {
		link, _ := startLink(t, rltest.OpenMiniredis(t))
		client := redis.NewClient(&redis.Options{Addr: link.Addr, ReadTimeout: -1})
		defer client.Close()
		l, p := rltest.NewLimiter(t, client, &ratelimit.Options{Timeout: 100 * time.Millisecond}), newDailyPolicy(ratelimit.FailClosed)
		if connected {
			rltest.WaitUntil(t, "Redis replies", func() bool {
				_, err := l.Allow(t.Context(), p, outageUserKey)
				return err == nil
			})
		}
		link.Set(redistest.Condition{Silent: true})
		if d, err := l.Allow(t.Context(), p, outageUserKey); d.Allowed || !errors.Is(err, ratelimit.ErrUnavailable) {
			t.Errorf("got %+v, %v", d, err)
		}
	}
}

func TestOutage_LostReplyIsChargedOnce(t *testing.T) {
	for name, fault := range map[string]redistest.Condition{
		"dropped":            {Reply: redistest.NoReply},
		"cut":                {Reply: redistest.HalfReply},
		"error from a proxy": {Reply: func([]byte) []byte { return []byte("-ERR upstream timed out\r\n") }, KeepOpen: true},
	} {
		fault.Once = true
		t.Run(name, func(t *testing.T) {
			rltest.ForEachBackend(t, rltest.SingleNodeBackends, func(t *testing.T, fixture *rltest.Fixture) {
				link, client := startLink(t, fixture)
				l, p := rltest.NewLimiter(t, client, nil), newDailyPolicy(ratelimit.FailLocal)
				countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
				link.Set(fault)
				expectCount(t, "admitted", countAdmittedBy(t, 1, l, p, ratelimit.FromFailureMode), 1)
				expectCount(t, "used", getUsed(t, l, p, outageUserKey), 2)
			})
		})
	}
}

func TestOutage_ResponsePerFailureMode(t *testing.T) {
	instance := newFaultyInstance(rltest.OpenMiniredis(t), ratelimit.Options{})
	instance.disconnected.Store(true)
	named := func(mode ratelimit.FailureMode) ratelimit.Policy {
		p := newDailyPolicy(mode)
		p.Name += strconv.Itoa(int(mode))
		return p
	}
	local, open, closed := named(ratelimit.FailLocal), named(ratelimit.FailOpen), named(ratelimit.FailClosed)
	for i, step := range []struct {
		policies              []ratelimit.Policy
		status                int
		remaining, retryAfter string
	}{
		{[]ratelimit.Policy{local}, http.StatusOK, "9", ""},
		{[]ratelimit.Policy{open}, http.StatusOK, "", ""},
		{[]ratelimit.Policy{closed}, http.StatusServiceUnavailable, "", "1"},
		{[]ratelimit.Policy{open, local, closed}, http.StatusServiceUnavailable, "", "1"},
		{[]ratelimit.Policy{open, local}, http.StatusOK, "8", ""}, // the refusal was not charged
	} {
		r := serveWithPolicies(instance.Limiter, step.policies...)
		if h := r.Header(); r.Code != step.status || h.Get("X-RateLimit-Remaining") != step.remaining || h.Get("Retry-After") != step.retryAfter {
			t.Errorf("request %d: got %d %v", i+1, r.Code, h)
		}
	}
	if _, err := instance.Allow(t.Context(), closed, outageUserKey); !errors.Is(err, ratelimit.ErrUnavailable) || !errors.Is(err, errDisconnected) {
		t.Errorf("got %v, expected ErrUnavailable with its cause", err)
	}
}

func TestCluster_AllOrNothingAcrossUserAndIPPolicies(t *testing.T) {
	t.Parallel()
	l := rltest.OpenCluster(t).NewLimiter(nil)
	perIP := newDailyPolicy(ratelimit.FailClosed)
	for i := range 20 {
		perUser := perIP
		perUser.Name, perUser.Key = "user", keyfuncs.User(func(*http.Request) string { return strconv.Itoa(i) })
		expectedStatus, expectedUsed := http.StatusOK, 1
		if i >= 10 {
			expectedStatus, expectedUsed = http.StatusTooManyRequests, 0
		}
		expectCount(t, "status", serveWithPolicies(l, perUser, perIP).Code, expectedStatus)
		expectCount(t, "used", getUsed(t, l, perUser, keyfuncs.UserKey(strconv.Itoa(i))), expectedUsed)
	}
}

func TestRedis_RetriesAfterCrossSlotError(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	refused := false
	fixture.Client.AddHook(scriptHook(func(context.Context) error {
		if refused {
			return nil
		}
		refused = true
		return redisError("CROSSSLOT Keys in request don't hash to the same slot")
	}))
	first, second := newDailyPolicy(ratelimit.FailClosed), newDailyPolicy(ratelimit.FailClosed)
	second.Name = "second"
	d, err := fixture.NewLimiter(nil).Check(t.Context(), ratelimit.Claim{Policy: first, Key: outageUserKey}, ratelimit.Claim{Policy: second, Key: keyfuncs.UserKey("bo")})
	if err != nil || d.Remaining != 9 || !refused {
		t.Errorf("got %+v, %v", d, err)
	}
}

type redisError string

func (r redisError) Error() string { return string(r) }
func (redisError) RedisError()     {}

func TestOutage_LogsStartAndEnd(t *testing.T) {
	t.Parallel()
	instance := newFaultyInstance(rltest.OpenMiniredis(t), ratelimit.Options{})
	for outage := 1; outage <= 2; outage++ {
		instance.disconnected.Store(true)
		countAdmittedBy(t, 500, instance.Limiter, newDailyPolicy(ratelimit.FailOpen), ratelimit.FromFailureMode)
		rltest.WaitUntil(t, "the outage is logged", func() bool { return len(instance.log.FindLines("Redis is failing")) == outage })
		instance.reconnect(t)
		expectCount(t, "lines", len(instance.log.FindLines("")), 2*outage)
	}
	start := instance.log.FindLines("")[0]
	for _, expected := range []string{"level=ERROR", "node=127.0.0.1:", errDisconnected.Error()} {
		if !strings.Contains(start, expected) {
			t.Errorf("no %q in %s", expected, start)
		}
	}
}

func TestOutage_RecoversWithPoolOfDeadConnections(t *testing.T) {
	t.Parallel()
	const idle = 200 // sequential probes would need 50 s to discard them
	link, _ := startLink(t, rltest.OpenMiniredis(t))
	client := redis.NewClient(&redis.Options{Addr: link.Addr, PoolSize: idle + 10})
	defer client.Close()
	runPipeline := func(client *redis.Client, command ...any) error {
		_, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Do(t.Context(), command...).Err() })
		return err
	}
	var held []*redis.Conn
	for range idle {
		conn := client.Conn()
		held = append(held, conn)
		if err := conn.Ping(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
	}
	for _, conn := range held {
		_ = conn.Close()
	}
	rltest.WaitUntil(t, "the pipeline pool is full", func() bool {
		rltest.RunConcurrently(redis.DefaultPipelinePoolSize, func(int) bool { return runPipeline(client, "blpop", "nothing", 0.1) != nil })
		return client.PoolStats().PipelineStats.IdleConns == redis.DefaultPipelinePoolSize
	})
	link.Set(redistest.Condition{Silent: true})
	link.Set(redistest.Condition{})

	var log rltest.Log
	l := rltest.NewLimiter(t, client, &ratelimit.Options{Timeout: 250 * time.Millisecond, Logger: log.NewLogger()})
	countAdmittedBy(t, 1, l, newDailyPolicy(ratelimit.FailOpen), ratelimit.FromFailureMode)
	log.WaitForRecovery(t)
	if err := runPipeline(client, "ping"); err != nil {
		t.Errorf("a pipeline, as used for a Cluster's batches: %v", err)
	}
}
