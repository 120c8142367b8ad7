package conformance_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A storedKind is one kind of Redis key, under a limit of 3.
type storedKind struct {
	claim ratelimit.Claim
	key   string
	// recoveryTime is the longest time for which a corrupt value may refuse the client.
	recoveryTime time.Duration
}

func listStoredKinds() []storedKind {
	kinds := []storedKind{{rltest.NewFailClosedClaim("p", algorithms.Daily(3, "")), "1dUTC", 33 * 24 * time.Hour}}
	for i, a := range rltest.RateAlgorithms {
		kinds = append(kinds, storedKind{rltest.NewFailClosedClaim("p", a.NewLimitWithCapacity(3, time.Minute)), "60" + "flwtq"[i:i+1], 18 * time.Minute})
	}
	banning := rltest.NewFailClosedClaim("p", algorithms.FixedWindow(3, time.Minute))
	banning.Policy.Ban = algorithms.Escalation{After: 2, Within: time.Minute, For: time.Minute}
	kinds = append(kinds, storedKind{banning, "0b", 2 * time.Minute})
	for i := range kinds {
		kinds[i].key = "rl:{usomeone}" + kinds[i].key + ":p"
	}
	return kinds
}

// exhaustLimit resets the fixture, and creates the key by exceeding the limit.
func (k storedKind) exhaustLimit(tb testing.TB, fixture *rltest.Fixture) {
	tb.Helper()
	fixture.RunCommand(tb, "flushall")
	fixture.SetTime(rltest.Epoch)
	if admitted := fixture.CountAdmitted(tb, 5, k.claim); admitted != 3 || fixture.RunCommand(tb, "exists", k.key) != int64(1) {
		tb.Fatalf("%d of 5 admitted, or there is no key %s", admitted, k.key)
	}
}

// expectRecovery checks that, whatever the key contains, no call fails, another claim in the same script
// call is counted exactly, and the limit is exact again after recoveryTime.
func (k storedKind) expectRecovery(tb testing.TB, fixture *rltest.Fixture) {
	tb.Helper()
	otherClaim, shadowClaim := rltest.NewFailClosedClaim("other", algorithms.TokenBucket(100, rltest.MaxWindow)), k.claim
	shadowClaim.Policy.Shadow, shadowClaim.Cost = true, 2
	for remaining := 99; remaining > 97; remaining-- {
		if d := fixture.ReserveUncached(tb, shadowClaim, otherClaim); !d.Allowed || d.Remaining != remaining {
			tb.Fatalf("the other claim: %+v, expected Remaining %d", d, remaining)
		}
	}
	if d := fixture.ReserveUncached(tb, k.claim); d.Remaining > 2 || d.RetryAfter < 0 || d.ResetAfter < 0 || !d.Allowed && d.RetryAfter == 0 {
		tb.Fatalf("the client got %+v", d)
	}
	fixture.Advance(k.recoveryTime)
	if admitted := fixture.CountAdmitted(tb, 4, k.claim); admitted != 3 {
		tb.Fatalf("%d of 4 admitted %v later, expected 3", admitted, k.recoveryTime)
	}
	if remaining := fixture.GetTTL(tb, k.key); remaining == -time.Millisecond {
		tb.Fatal("the key was written again, and still has no expiry")
	}
}

func TestStoredState_RecoversFromCorruption(t *testing.T) {
	corruptions := map[string][]any{
		"text":              {"set", "hello"},
		"an empty string":   {"set", ""},
		"a large number":    {"set", "4000000000000000"},
		"a negative number": {"set", "-5"},
		"a float":           {"set", "1e3"},
		"a short record":    {"set", strings.Repeat("\x01", 12)},
		"a long record":     {"set", strings.Repeat("\xff", 28)},
		"a hash":            {"hset", "a", "b"},
		"a list":            {"rpush", "a", "b"},
	}
	rltest.ForEachBackend(t, []rltest.Backend{rltest.Miniredis, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
		for _, k := range listStoredKinds() {
			t.Run(k.key+"/no expiry", func(t *testing.T) {
				k.exhaustLimit(t, fixture)
				fixture.RunCommand(t, "persist", k.key)
				k.expectRecovery(t, fixture)
			})
			for name, corruption := range corruptions {
				t.Run(k.key+"/"+name, func(t *testing.T) {
					fixture.RunCommand(t, "flushall")
					fixture.RunCommand(t, append([]any{corruption[0], k.key}, corruption[1:]...)...)
					k.expectRecovery(t, fixture)
				})
			}
		}
	})
}

func TestStoredState_TTLCoversResetAfter(t *testing.T) {
	rltest.ForEachBackend(t, []rltest.Backend{rltest.Miniredis, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
		for _, k := range listStoredKinds() {
			k.exhaustLimit(t, fixture)
			resetAfter := fixture.ReserveUncached(t, k.claim).ResetAfter
			if remaining := fixture.GetTTL(t, k.key); remaining < resetAfter || remaining > 2*resetAfter {
				t.Errorf("%s: ResetAfter = %v, TTL = %v", k.key, resetAfter, remaining)
			}
		}
	})
}

// FuzzStoredState stores bytes under a counter's key, without a TTL: as a string or, if entries is not
// empty, as the head of a list. Its seeds are values that the limiter wrote.
func FuzzStoredState(f *testing.F) {
	fixture, kinds := rltest.OpenRedis(f), listStoredKinds()
	for i, k := range kinds {
		k.exhaustLimit(f, fixture)
		var head, entries string
		if list, err := fixture.Client.LRange(f.Context(), k.key, 0, -1).Result(); err == nil {
			head, entries = list[0], strings.Join(list[1:], " ")
			f.Add(uint8(i), []byte(head), "x")
			f.Add(uint8(i), []byte(head), fmt.Sprint("1:99999999999999999999 ", entries, " 9999999999999999"))
		} else {
			head = fixture.RunCommand(f, "get", k.key).(string)
		}
		f.Add(uint8(i), []byte(head), entries)
		for at := range head {
			changed := []byte(head)
			changed[at] ^= 0x07
			f.Add(uint8(i), changed, entries)
		}
	}

	f.Fuzz(func(t *testing.T, kind uint8, value []byte, entries string) {
		k := kinds[int(kind)%len(kinds)]
		fixture.TB = t // f must not be used inside the fuzz target
		fixture.RunCommand(t, "flushall")
		fixture.SetTime(rltest.Epoch.Add(time.Second))
		command := []any{"set", k.key, value}
		for entry := range strings.FieldsSeq(entries) {
			command = append(command, entry)
			command[0] = "rpush"
		}
		fixture.RunCommand(t, command...)
		k.expectRecovery(t, fixture)
	})
}
