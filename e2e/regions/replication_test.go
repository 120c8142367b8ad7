package regions

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestReplication(t *testing.T) {
	d := startDeployment(t, 0)
	t.Run("MovingClientGetsExactlyItsLimit", d.testMovingClient)
	t.Run("SettledCosts", d.testSettledCosts)
	t.Run("ConcurrencyLimitsStayLocal", d.testConcurrencyLimits)
	t.Run("AutomaticBan", d.testAutomaticBan)
	t.Run("LagBound", d.testLagBound)
	t.Run("OvershootOfFlood", d.testOvershootOfFlood)
	t.Run("OvershootAtTwiceTheRate", d.testOvershootAtTwiceTheRate)
	t.Run("OperatorCalls", d.testOperatorCalls)
}

func (d *deployment) testMovingClient(t *testing.T) {
	const limit, requestsPerInstance = 5, 2
	login := newPolicy("login", algorithms.SlidingLog(limit, 5*time.Minute))
	login.Key, login.RefundIf = keyfuncs.IP(), func(status int) bool { return status < http.StatusBadRequest }
	logIn := func(instance, handlerStatus int) (isHandled bool) {
		handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			isHandled = true
			w.WriteHeader(handlerStatus)
		})
		d.instances[instance].Enforce(login)(handler).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil))
		return isHandled
	}

	admittedCounts := map[string]int{}
	for instance := range instanceCount {
		if isHandled, expected := logIn(instance, http.StatusOK), instance*requestsPerInstance < limit; isHandled != expected {
			t.Errorf("instance %d: correct password handled = %t, expected %t", instance, isHandled, expected)
		}
		for range requestsPerInstance {
			if logIn(instance, http.StatusUnauthorized) {
				admittedCounts[login.Name]++
			}
			for _, policy := range listPolicies(limit) {
				if d.isAdmitted(t, instance, ratelimit.Claim{Policy: policy, Key: keyfuncs.UserKey("moving")}) {
					admittedCounts[policy.Name]++
				}
			}
		}
		d.waitUntilReplicated(t)
	}
	for _, policy := range append(listPolicies(limit), login) {
		if admittedCounts[policy.Name] != limit {
			t.Errorf("%s: admitted %d requests, expected %d", policy.Name, admittedCounts[policy.Name], limit)
		}
	}
}

func (d *deployment) testSettledCosts(t *testing.T) {
	key, policies := keyfuncs.UserKey("settled"), listPolicies(1000)
	var settlements []func()
	for _, policy := range policies {
		for instance, settledCost := range []int{3, 40, 0} {
			reservation, err := d.instances[instance].Reserve(t.Context(), ratelimit.Claim{Policy: policy, Key: key, Cost: 10})
			requireNoError(t, err)
			settlements = append(settlements, func() { requireNoError(t, reservation.Settle(policy.Name, settledCost)) })
		}
	}
	d.waitUntilReplicated(t)
	for _, policy := range policies {
		d.expectUsed(t, policy, key, 30)
	}
	for _, settle := range settlements {
		settle()
	}
	d.waitUntilReplicated(t)
	for _, policy := range policies {
		d.expectUsed(t, policy, key, 43)
	}
}

func (d *deployment) testConcurrencyLimits(t *testing.T) {
	claim := ratelimit.Claim{Policy: newPolicy("export", algorithms.InFlight(1)), Key: keyfuncs.UserKey("concurrent")}
	for region, name := range regionNames {
		reservation, err := d.instances[region].Reserve(t.Context(), claim)
		if requireNoError(t, err); !reservation.Allowed {
			t.Errorf("region %s refused its first request", name)
		}
		defer reservation.Release()
		d.waitUntilReplicated(t)
	}
}

// No region alone sees enough violations for the ban.
func (d *deployment) testAutomaticBan(t *testing.T) {
	claim := ratelimit.Claim{Policy: newPolicy("escalating", algorithms.FixedWindow(1, year)), Key: keyfuncs.UserKey("violating")}
	claim.Policy.Ban = algorithms.Escalation{After: regionCount, Within: time.Hour, For: time.Hour}
	expectBanned := func(expected bool) {
		t.Helper()
		for region, name := range regionNames {
			if isBanned := d.inspect(t, region, claim.Policy, claim.Key).Reason == ratelimit.Banned; isBanned != expected {
				t.Errorf("region %s: banned = %t, expected %t", name, isBanned, expected)
			}
		}
	}
	for instance := range 1 + regionCount {
		expectBanned(false)
		_, err := d.instances[instance].Check(t.Context(), claim)
		requireNoError(t, err)
		d.waitUntilReplicated(t)
	}
	expectBanned(true)
}

func (d *deployment) testOperatorCalls(t *testing.T) {
	operator, policy, key := d.instances[0], newPolicy("operated", algorithms.FixedWindow(10, year)), keyfuncs.UserKey("operated")
	overrideLimit, matchedKey := algorithms.FixedWindow(20, year), keyfuncs.JoinKeys(keyfuncs.UserKey("matched"), newUserKey(1))
	for _, charged := range []keyfuncs.Key{key, matchedKey} {
		d.isAdmitted(t, 0, ratelimit.Claim{Policy: policy, Key: charged, Cost: 7})
	}
	unbanned := ratelimit.Claim{Policy: policy, Key: keyfuncs.UserKey("unbanned"), Cost: 11}
	unbanned.Policy.Ban = algorithms.Escalation{After: 1, Within: time.Hour, For: time.Hour}
	_, err := operator.Check(t.Context(), unbanned)
	requireNoError(t, errors.Join(err, operator.Ban(t.Context(), ratelimit.Ban{Policy: policy.Name, Key: unbanned.Key})))
	isBanned := func(region int) bool { return d.inspect(t, region, unbanned.Policy, unbanned.Key).Ban != nil }
	d.waitUntilReplicated(t)
	calls := map[string]func() error{
		"Reset": func() error { return operator.Reset(t.Context(), policy, key) },
		"ResetMatching": func() error {
			_, err := operator.ResetMatching(t.Context(), policy, keyfuncs.UserKey("matched"))
			return err
		},
		"Unban": func() error { return operator.Unban(t.Context(), policy.Name, unbanned.Key) },
		"Ban":   func() error { return operator.Ban(t.Context(), ratelimit.Ban{Key: key}) },
		"SetOverride": func() error {
			return operator.SetOverride(t.Context(), ratelimit.Override{Policy: policy.Name, Key: key, Limit: overrideLimit})
		},
	}

	d.setPartitioned(true)
	var group sync.WaitGroup
	for name, call := range calls {
		group.Go(func() {
			if err := call(); !errors.Is(err, ratelimit.ErrUnconfirmed) || !strings.Contains(err.Error(), `"eu"`) || strings.Contains(err.Error(), `"asia"`) {
				t.Errorf(`%s: error = %v, expected one that names only the region "eu"`, name, err)
			}
		})
	}
	group.Wait()
	for region, name := range regionNames {
		if expected := region == partitionedRegion; isBanned(region) != expected {
			t.Errorf("region %s after an unconfirmed Unban: banned = %t, expected %t", name, !expected, expected)
		}
	}
	d.setPartitioned(false)
	for name, call := range calls {
		waitUntil(t, "every region confirms "+name, func() bool { return call() == nil })
	}

	if isBanned(partitionedRegion) {
		t.Error("the ban remains after Unban was repeated")
	}
	d.expectUsed(t, policy, key, 0)
	d.expectUsed(t, policy, matchedKey, 0)
	for region, name := range regionNames {
		if status := d.inspect(t, region, policy, key); status.Ban == nil || status.EffectiveLimit != overrideLimit {
			t.Errorf("region %s: Ban = %v, EffectiveLimit = %v; expected a ban and %v", name, status.Ban, status.EffectiveLimit, overrideLimit)
		}
	}
}
