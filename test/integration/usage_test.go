package integration_test

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// expectUsage compares the second instance's ListUsage with expected, which maps each key to Used.
func (pair *instancePair) expectUsage(p ratelimit.Policy, part keyfuncs.Key, expected map[keyfuncs.Key]int) {
	pair.t.Helper()
	actual := map[keyfuncs.Key]int{}
	for usage, err := range pair.b.ListUsage(pair.t.Context(), p, part) {
		pair.requireNoError(err)
		actual[usage.Key] = usage.Used
	}
	if !maps.Equal(actual, expected) {
		pair.t.Errorf("ListUsage(%q, %v) = %v, expected %v", p.Name, part, actual, expected)
	}
}

func (pair *instancePair) charge(p ratelimit.Policy, key keyfuncs.Key, cost int) {
	pair.t.Helper()
	if decision, err := pair.a.Check(pair.t.Context(), ratelimit.Claim{Policy: p, Key: key, Cost: cost}); !decision.Allowed {
		pair.t.Fatalf("%s, %v: %+v, %v", p.Name, key, decision, err)
	}
}

var usageScenarios = []scenario{
	{"InspectAll returns each claim's status in order, beyond one batch", func(t *testing.T, pair *instancePair) {
		policies := listHourlyPolicies(100)
		claims := make([]ratelimit.Claim, 70)
		for i := range claims {
			claims[i] = ratelimit.Claim{Policy: policies[i%len(policies)], Key: newNumberedUserKey(i)}
			pair.charge(claims[i].Policy, claims[i].Key, i+1)
		}
		pair.requireNoError(pair.a.Ban(t.Context(), ratelimit.Ban{Key: claims[66].Key}))
		for range 2 { // the first call charges nothing
			statuses, err := pair.newInstance().InspectAll(t.Context(), claims...)
			pair.requireNoError(err)
			expectCount(t, "statuses", len(statuses), len(claims))
			for i, status := range statuses {
				if status.Used != i+1 || status.Policy != claims[i].Policy.Name || status.Allowed != (i != 66) || (status.Ban != nil) != (i == 66) {
					t.Errorf("claim %d: %+v", i, status)
				}
			}
		}
	}},
	{"ListUsage yields the counters of one policy on every node, until they reset", func(t *testing.T, pair *instancePair) {
		expected := map[keyfuncs.Key]int{}
		for _, p := range listHourlyPolicies(100) {
			for i := range 12 {
				pair.charge(p, newNumberedUserKey(i), i+1)
				expected[newNumberedUserKey(i)] = i + 1
			}
		}
		for _, p := range listHourlyPolicies(100) {
			pair.expectUsage(p, keyfuncs.Key{}, expected)
			pair.expectUsage(p, newNumberedUserKey(1), map[keyfuncs.Key]int{newNumberedUserKey(1): 2}) // not users 10 and 11
			for _, err := range pair.b.ListUsage(t.Context(), p, keyfuncs.Key{}) {
				pair.requireNoError(err)
				break // yielding again would panic
			}
		}
		pair.Advance(24 * time.Hour)
		for _, p := range listHourlyPolicies(100) {
			pair.expectUsage(p, keyfuncs.Key{}, nil)
		}
	}},
	{"ResetMatching deletes the counters that contain the part, in any position", func(t *testing.T, pair *instancePair) {
		login, other := rltest.NewMinutePolicy("login", 1, nil), rltest.NewMinutePolicy("login:other", 1, nil)
		bob, eve := keyfuncs.FieldKey("bob@example.com"), keyfuncs.FieldKey("eve@example.com")
		matching, retained := []keyfuncs.Key{bob, keyfuncs.JoinKeys(bob, rltest.PeerKey)}, keyfuncs.JoinKeys(rltest.PeerKey, eve)
		for i := range 10 {
			matching = append(matching, keyfuncs.JoinKeys(keyfuncs.IPKey(netip.AddrFrom4([4]byte{203, 0, 113, byte(i)})), bob))
		}
		for _, key := range append(matching, retained) {
			pair.charge(login, key, 1)
			if decision := pair.allow(pair.a, login, key); decision.Allowed { // caches the refusal
				t.Errorf("%v: %+v", key, decision)
			}
		}
		pair.charge(other, bob, 1)

		resetCount, err := pair.a.ResetMatching(t.Context(), login, bob)
		pair.requireNoError(err)
		expectCount(t, "resetCount", resetCount, len(matching))
		pair.expectUsage(login, keyfuncs.Key{}, map[keyfuncs.Key]int{retained: 1})
		pair.expectUsage(other, keyfuncs.Key{}, map[keyfuncs.Key]int{bob: 1})
		for _, key := range matching {
			pair.charge(login, key, 1)
		}
		_, err = pair.a.ResetMatching(t.Context(), login, keyfuncs.Key{})
		rltest.ExpectErrorContaining(t, err, "zero Key")
	}},
	{"glob characters in a policy name or an ID are literal", func(t *testing.T, pair *instancePair) {
		texts := []string{"ab", "a*", "a?", "a[b]", `a\b`, `a\`, "*", "x:ab"}
		for i, name := range texts {
			for j, id := range texts {
				pair.charge(rltest.NewMinutePolicy(name, 100, nil), keyfuncs.UserKey(id), 1+10*i+j)
			}
		}
		for i, text := range texts {
			p, key := rltest.NewMinutePolicy(text, 100, nil), keyfuncs.UserKey(text)
			pair.expectUsage(p, key, map[keyfuncs.Key]int{key: 1 + 11*i})
			resetCount, err := pair.b.ResetMatching(t.Context(), p, key)
			pair.requireNoError(err)
			expectCount(t, "resetCount for "+text, resetCount, 1)
		}
	}},
}

func TestListUsage_DoesNotUseKEYS(t *testing.T) {
	client := redistest.Start(t).Client()
	l, p := rltest.NewLimiter(t, client, &ratelimit.Options{Prefix: "r*[l]"}), newDailyPolicy(ratelimit.FailClosed)
	countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
	countAdmittedBy(t, 1, rltest.NewLimiter(t, client, &ratelimit.Options{Prefix: "rl"}), p, ratelimit.FromRedis) // matches the prefix as a glob
	resetCount, err := l.ResetMatching(t.Context(), p, outageUserKey)
	stats := client.Info(t.Context(), "commandstats").Val()
	if resetCount != 1 || err != nil || strings.Contains(stats, "cmdstat_keys") || !strings.Contains(stats, "cmdstat_scan") {
		t.Errorf("ResetMatching = %d, %v, with the commands\n%s", resetCount, err, stats)
	}
}

// The client has no read timeout, so only Options.Timeout can end the calls.
func TestUsage_UnresponsiveRedisTimesOut(t *testing.T) {
	t.Parallel()
	link, client := startLink(t, rltest.OpenMiniredis(t))
	link.Set(redistest.Condition{Silent: true})
	l := rltest.NewLimiter(t, client.WithTimeout(time.Hour), &ratelimit.Options{Timeout: 100 * time.Millisecond})
	claim := rltest.NewFailClosedClaim("api", algorithms.Daily(1, ""))
	errs := map[string]error{"ListUsage": nil}
	_, errs["InspectAll"] = l.InspectAll(t.Context(), slices.Repeat([]ratelimit.Claim{claim}, 200)...)
	_, errs["ResetMatching"] = l.ResetMatching(t.Context(), claim.Policy, claim.Key)
	for _, err := range l.ListUsage(t.Context(), claim.Policy, keyfuncs.Key{}) {
		errs["ListUsage"] = err
	}
	for name, err := range errs {
		if !errors.Is(err, ratelimit.ErrUnavailable) {
			t.Errorf("%s: error = %v, expected ErrUnavailable", name, err)
		}
	}
}
