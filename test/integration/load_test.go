package integration_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// defaultTimeout is the default of Options.Timeout, which rltest.NewLimiter would otherwise raise.
const defaultTimeout = 250 * time.Millisecond

// hashPassword keeps a core busy for 50 ms.
func hashPassword(http.ResponseWriter, *http.Request) {
	var digest [sha256.Size]byte
	for end := time.Now().Add(50 * time.Millisecond); time.Now().Before(end); {
		digest = sha256.Sum256(digest[:])
	}
}

// With 64 runnable goroutines on two cores, a goroutine waits longer than Timeout to be scheduled.
func TestBusyProcess_CausesNoOutage(t *testing.T) {
	const userCount, exhaustedCount = 64, 30
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	var log rltest.Log
	server := redistest.Start(t)
	l := rltest.NewLimiter(t, server.Client(), &ratelimit.Options{Timeout: defaultTimeout, Logger: log.NewLogger()})
	inspector := rltest.NewLimiter(t, server.Client(), nil)

	succeeded := func(status int) bool { return status < 400 }
	perAccount := ratelimit.Policy{
		Name: "login", Key: keyfuncs.Join(keyfuncs.IP(), keyfuncs.JSONField("email")), RefundIf: succeeded,
		Limit: algorithms.SlidingLog(5, 5*time.Minute), OnFailure: ratelimit.FailClosed,
	}
	perIP := ratelimit.Policy{
		Name: "login-address", RefundIf: succeeded, Limit: algorithms.SlidingLog(30, 15*time.Minute),
		Ban: algorithms.Escalation{After: 10, Within: time.Minute, For: time.Hour},
	}
	login := l.Enforce(perAccount, perIP)(http.HandlerFunc(hashPassword))
	local := ratelimit.Policy{Name: "local", Limit: algorithms.SlidingLog(1, time.Hour), OnFailure: ratelimit.FailLocal}
	for i := range exhaustedCount { // on another instance, so that l has no cached refusal
		if decision, err := inspector.Allow(t.Context(), local, newNumberedUserKey(i)); !decision.Allowed {
			t.Fatal(decision, err)
		}
	}

	var loginCount, failedLoginCount, overLimitCount atomic.Int64
	end := time.Now().Add(2 * time.Second)
	rltest.RunConcurrently(userCount, func(i int) bool {
		request := rltest.GetFromPeer(fmt.Sprintf("192.0.2.%d:1", i%4))
		request.Method, request.Body = http.MethodPost, fmt.Sprintf(`{"email": "%d@example.com"}`, i)
		for time.Now().Before(end) {
			if loginCount.Add(1); request.Send(login).Code != http.StatusOK {
				failedLoginCount.Add(1)
			}
			if decision, _ := l.Allow(t.Context(), local, newNumberedUserKey(i%exhaustedCount)); decision.Allowed {
				overLimitCount.Add(1)
			}
		}
		return true
	})
	_ = l.Close()
	if failedLoginCount.Load() > 0 || overLimitCount.Load() > 0 || log.String() != "" {
		t.Errorf("%d of %d logins failed, and %d requests exceeded the FailLocal limit; log: %s", failedLoginCount.Load(), loginCount.Load(), overLimitCount.Load(), &log)
	}
	for _, p := range []ratelimit.Policy{perAccount, perIP} {
		for usage, err := range inspector.ListUsage(t.Context(), p, keyfuncs.Key{}) {
			t.Fatalf("a successful login stayed charged: %+v, %v", usage, err)
		}
	}
}

// childRedisVariable passes the address of Redis to the child process of TestStoppedProcess_CausesNoOutage.
const childRedisVariable = "RATELIMIT_TEST_CHILD_REDIS"

// childTimeout is above the default, so that a Redis that is starved of CPU by other tests still replies in time.
const childTimeout = time.Second

// sendUntilStdinCloses runs in the child process.
func sendUntilStdinCloses(t *testing.T, addr string) {
	var log rltest.Log
	l := rltest.NewLimiter(t, newDefaultClient(t, addr), &ratelimit.Options{Timeout: childTimeout, Logger: log.NewLogger()})
	handler := l.Enforce(rltest.NewFailClosedClaim("api", algorithms.FixedWindow(1e9, time.Hour)).Policy)(rltest.EchoBody)
	rltest.Request{}.ExpectStatuses(t, handler, 200)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		fmt.Println("started")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	failedCallerCount := rltest.RunConcurrently(32, func(int) (hasFailed bool) {
		for ctx.Err() == nil {
			if (rltest.Request{}).Send(handler).Code != http.StatusOK {
				hasFailed = true
			}
		}
		return hasFailed
	})
	if failedCallerCount > 0 || log.String() != "" {
		t.Errorf("%d callers got an error status; log: %s", failedCallerCount, &log)
	}
}

func TestStoppedProcess_CausesNoOutage(t *testing.T) {
	if addr := os.Getenv(childRedisVariable); addr != "" {
		sendUntilStdinCloses(t, addr)
		return
	}
	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), childRedisVariable+"="+redistest.Start(t).Addr)
	stdin, err := command.StdinPipe()
	requireNoError(t, err)
	stdout, childStdout, err := os.Pipe()
	requireNoError(t, err)
	defer stdout.Close()
	command.Stdout, command.Stderr = childStdout, childStdout
	child, err := redistest.Spawn(command)
	requireNoError(t, err)
	defer child.Kill()
	childStdout.Close()

	output := bufio.NewReader(stdout)
	if line, err := output.ReadString('\n'); line != "started\n" {
		t.Fatalf("the child printed %q: %v", line, err)
	}
	for range 3 {
		time.Sleep(100 * time.Millisecond)
		requireNoError(t, child.Freeze())
		time.Sleep(childTimeout * 6 / 5)
		requireNoError(t, child.Thaw())
	}
	time.Sleep(100 * time.Millisecond)
	stdin.Close()
	if result, _ := io.ReadAll(output); !bytes.HasPrefix(result, []byte("PASS\n")) {
		t.Errorf("the child printed:\n%s", result)
	}
}

// A slotBurst is the concurrency slots that one instance with the default Timeout has acquired at once.
type slotBurst struct {
	t            *testing.T
	claim        ratelimit.Claim
	lease        time.Duration
	log          rltest.Log
	inspector    *ratelimit.Limiter
	reservations []*ratelimit.Reservation
}

func acquireSlots(t *testing.T, server *redistest.Server, slotCount, capacity int, lease time.Duration) *slotBurst {
	burst := &slotBurst{
		t: t, lease: lease, inspector: rltest.NewLimiter(t, server.Client(), nil), reservations: make([]*ratelimit.Reservation, slotCount),
		claim: ratelimit.Claim{Policy: ratelimit.Policy{Name: "slots", Limit: algorithms.InFlight(capacity).WithLease(lease)}, Key: rltest.UserKey},
	}
	l := rltest.NewLimiter(t, server.Client(), &ratelimit.Options{Timeout: defaultTimeout, Logger: burst.log.NewLogger()})
	burst.forEachSlot(func(i int) { burst.reservations[i], _ = l.Reserve(t.Context(), burst.claim) })
	return burst
}

func (b *slotBurst) forEachSlot(run func(index int)) {
	const callerCount = 256
	rltest.RunConcurrently(callerCount, func(i int) bool {
		for ; i < len(b.reservations); i += callerCount {
			run(i)
		}
		return true
	})
}

// waitForUsed waits until condition accepts Used in Redis, which must never exceed the number of slots.
func (b *slotBurst) waitForUsed(timeout time.Duration, condition func(used int) bool) {
	b.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		used := getUsed(b.t, b.inspector, b.claim.Policy, b.claim.Key)
		if used <= len(b.reservations) && condition(used) {
			return
		}
		if used > len(b.reservations) || time.Now().After(deadline) {
			b.t.Fatalf("Used = %d of %d slots; log: %s", used, len(b.reservations), &b.log)
		}
	}
}

// holdAndRelease checks Used during renewals with isHeld, and after Release with isReleased.
func (b *slotBurst) holdAndRelease(isHeld, isReleased func(used int) bool) {
	b.t.Helper()
	holdEnd := time.Now().Add(b.lease / 5) // renewals start after an eighth of the lease
	b.waitForUsed(20*time.Second, func(used int) bool { return isHeld(used) && time.Now().After(holdEnd) })
	b.forEachSlot(func(i int) { b.reservations[i].Release() })
	b.waitForUsed(b.lease/2, isReleased) // before the leases expire
}

func TestInFlight_RenewalDuringStallCountsOnce(t *testing.T) {
	t.Parallel()
	const lease = 10 * time.Second
	server := redistest.Start(t)
	burst := acquireSlots(t, server, 120, 200, lease)
	requireNoError(t, server.Freeze())
	time.Sleep(lease/4 + 400*time.Millisecond) // the longest renewal interval, and more than Timeout
	requireNoError(t, server.Thaw())
	burst.holdAndRelease(func(used int) bool { return used == 120 }, func(used int) bool { return used == 0 })
}

// Other tests can starve Redis of CPU, which is a real outage. Redis then counts a slot only from its
// next renewal.
func TestInFlight_TenThousandSlots(t *testing.T) {
	const slotCount = 10_000
	burst := acquireSlots(t, redistest.Start(t), slotCount, 2*slotCount, 30*time.Second)
	hadOutage := func() bool { return len(burst.log.FindLines(rltest.OutageStartMessage)) > 0 }
	burst.holdAndRelease(
		func(used int) bool { return used == slotCount || hadOutage() },
		func(used int) bool { return used == 0 },
	)
	t.Logf("outage: %t", hadOutage())
}

func TestInFlight_ReleaseDoesNotWaitForRenewal(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	var isFrozen, isRenewing atomic.Bool
	client.AddHook(scriptHook(func(context.Context) error {
		isRenewing.Store(isFrozen.Load())
		return nil
	}))
	l := rltest.NewLimiter(t, client, &ratelimit.Options{Timeout: timeout})
	reservation, err := l.Reserve(t.Context(), rltest.NewFailClosedClaim("slots", algorithms.InFlight(1).WithLease(2*time.Second)))
	requireNoError(t, err)
	requireNoError(t, server.Freeze())
	isFrozen.Store(true)
	rltest.WaitUntil(t, "a renewal is in progress", isRenewing.Load)

	startTime := time.Now()
	reservation.Release()
	if elapsed := time.Since(startTime); elapsed > timeout*7/4 { // waiting for the renewal first takes two timeouts
		t.Errorf("Release took %v with a Timeout of %v", elapsed, timeout)
	}
	requireNoError(t, server.Thaw())
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
