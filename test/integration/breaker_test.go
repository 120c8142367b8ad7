package integration_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A recordingObserver records the callbacks of an Observer.
type recordingObserver struct {
	mu             sync.Mutex
	events         []ratelimit.Event
	calls          []ratelimit.Call
	breakerChanges []bool
}

func (w *recordingObserver) newObserver() ratelimit.Observer {
	return ratelimit.Observer{
		Decision: func(_ context.Context, e ratelimit.Event) { w.withLock(func() { w.events = append(w.events, e) }) },
		Call:     func(c ratelimit.Call) { w.withLock(func() { w.calls = append(w.calls, c) }) },
		Breaker:  func(_ string, open bool) { w.withLock(func() { w.breakerChanges = append(w.breakerChanges, open) }) },
	}
}

func (w *recordingObserver) withLock(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func TestObserver_ReceivesDecisionsAndCalls(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	l := fixture.NewLimiter(nil)
	var w, stopped recordingObserver
	l.Observe(w.newObserver())
	l.Observe(stopped.newObserver())()
	first, second := newDailyPolicy(ratelimit.FailLocal), newDailyPolicy(ratelimit.FailLocal)
	second.Name = "second"
	_, _ = l.Check(t.Context(), ratelimit.Claim{Policy: first, Key: outageUserKey, Cost: 3}, ratelimit.Claim{Policy: second, Key: outageUserKey})
	_ = l.Close()

	if e := w.events; len(e) != 2 || e[0].Policy != first.Name || e[0].Key != outageUserKey || e[0].Cost != 3 || e[0].Remaining != 7 ||
		!e[0].First || e[1].First || e[1].Policy != second.Name || !e[1].Served {
		t.Errorf("events: %+v", e)
	}
	if c := w.calls; len(c) != 1 || c[0].Node != fixture.Miniredis.Addr() || c[0].Size != 2 || c[0].Err != nil {
		t.Errorf("calls: %+v", c)
	}
	expectCount(t, "callbacks after stop", len(stopped.events)+len(stopped.calls), 0)
}

func TestBreaker_OpensAndClosesAutomatically(t *testing.T) {
	t.Parallel()
	instance, p := newFaultyInstance(rltest.OpenMiniredis(t), ratelimit.Options{}), newDailyPolicy(ratelimit.FailOpen)
	var w recordingObserver
	instance.Observe(w.newObserver())
	instance.disconnected.Store(true)
	countAdmittedBy(t, 1000, instance.Limiter, p, ratelimit.FromFailureMode)
	instance.reconnect(t)
	countAdmittedBy(t, 1, instance.Limiter, p, ratelimit.FromRedis)
	_ = instance.Close()

	if !slices.Equal(w.breakerChanges, []bool{true, false}) {
		t.Errorf("breaker changes = %v, expected open and then closed", w.breakerChanges)
	}
	if len(w.calls) > 36 || !errors.Is(w.calls[0].Err, errDisconnected) {
		t.Errorf("%d calls were tried, the first with %v", len(w.calls), w.calls[0].Err)
	}
}

func TestBreaker_IgnoresWrongKeyType(t *testing.T) {
	rltest.ForEachBackend(t, rltest.SingleNodeBackends, func(t *testing.T, fixture *rltest.Fixture) {
		l, p := fixture.NewLimiter(nil), newDailyPolicy(ratelimit.FailClosed)
		countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
		key := fixture.Client.Keys(t.Context(), "*").Val()[0]
		for range 20 {
			fixture.Client.Del(t.Context(), key)
			fixture.Client.HSet(t.Context(), key, "not", "ours")
			countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
		}
	})
}

func TestOutage_PanicInClientHook(t *testing.T) {
	t.Parallel()
	fixture := rltest.OpenMiniredis(t)
	var broken atomic.Bool
	fixture.Client.AddHook(scriptHook(func(context.Context) error {
		if broken.Load() {
			panic("in the hook")
		}
		return nil
	}))
	var log rltest.Log
	l, p := fixture.NewLimiter(&ratelimit.Options{Logger: log.NewLogger()}), newDailyPolicy(ratelimit.FailLocal)
	countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
	broken.Store(true)
	countAdmittedBy(t, 7, l, p, ratelimit.FromFailureMode)
	broken.Store(false)
	log.WaitForRecovery(t)
	rltest.WaitUntil(t, "all requests are charged", func() bool { return getUsed(t, l, p, outageUserKey) == 8 })
	expectCount(t, "lines that name the panic", len(log.FindLines("in the hook")), 1)
}

// A panickingHandler panics in Enabled or in Handle.
type panickingHandler struct {
	slog.Handler
	panicsInEnabled bool
}

func (h panickingHandler) Enabled(context.Context, slog.Level) bool {
	if h.panicsInEnabled {
		panic("in Enabled")
	}
	return true
}

func (panickingHandler) Handle(context.Context, slog.Record) error { panic("in Handle") }

func TestObserver_PanicInObserverOrLoggerIsRecovered(t *testing.T) {
	t.Parallel()
	for _, panicsInEnabled := range []bool{false, true} {
		fixture := rltest.OpenMiniredis(t)
		l := fixture.NewLimiter(&ratelimit.Options{Logger: slog.New(panickingHandler{slog.DiscardHandler, panicsInEnabled})})
		l.Observe(ratelimit.Observer{
			Decision: func(context.Context, ratelimit.Event) { panic("in Decision") },
			Call:     func(ratelimit.Call) { panic("in Call") },
			Breaker:  func(string, bool) { panic("in Breaker") },
		})
		var w recordingObserver
		l.Observe(w.newObserver())
		p := newDailyPolicy(ratelimit.FailClosed)
		fixture.Miniredis.SetError("LOADING Redis is loading the dataset in memory")
		countAdmittedBy(t, 50, l, p, ratelimit.FromFailureMode)
		fixture.Miniredis.SetError("")
		rltest.WaitUntil(t, "Redis decides again", func() bool {
			d, _ := l.Allow(t.Context(), p, outageUserKey)
			return d.Allowed
		})
		_ = l.Close()
		expectCount(t, "breaker changes at the second observer", len(w.breakerChanges), 2)
	}
}
