package conformance_test

import (
	"encoding/json/v2"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// These tests pin the keys that hold neither a counter nor a rule. They compare what a limiter
// writes with the fixture, after replacing its random ID with the fixture's.

var (
	regionInstanceID = regexp.MustCompile(`[A-Z2-7]{16}`)
	fleetInstanceID  = regexp.MustCompile(`[a-z2-7]{8}`)
	pinnedClaim      = ratelimit.Claim{Policy: ratelimit.Policy{Name: "api", Limit: algorithms.FixedWindow(10, time.Minute)}, Key: keyfuncs.UserKey("42")}
)

// findKey waits for the key of server that equals pinnedKey if pinnedID replaces its ID, and checks its TTL.
func findKey(t *testing.T, server, pinned *miniredis.Miniredis, pinnedKey string, id *regexp.Regexp, pinnedID string) (key string) {
	t.Helper()
	rltest.WaitUntil(t, "a key like "+pinnedKey+" exists", func() bool {
		return slices.ContainsFunc(server.Keys(), func(candidate string) bool {
			key = candidate
			return id.ReplaceAllString(key, pinnedID) == pinnedKey
		})
	})
	if ttl, expected := server.TTL(key), pinned.TTL(pinnedKey); ttl != expected || !pinned.Exists(pinnedKey) {
		t.Errorf("%s has a TTL of %v, expected %v", key, ttl, expected)
	}
	return key
}

func getString(t *testing.T, server *miniredis.Miniredis, key string) string {
	t.Helper()
	value, err := server.Get(key)
	if err != nil {
		t.Fatalf("GET %s: %v", key, err)
	}
	return value
}

func TestFormatV1_RegionKeys(t *testing.T) {
	pinned, local, remote, sharded := openFormatV1(t).Miniredis, rltest.OpenMiniredis(t), rltest.OpenMiniredis(t), miniredis.RunT(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": sharded.Addr()}})
	t.Cleanup(func() { _ = ring.Close() })
	sharded.SetTime(rltest.Epoch)
	l := local.NewLimiter(&ratelimit.Options{Regions: map[string]redis.UniversalClient{"eu": remote.Client, "asia": ring}})
	if _, err := l.Check(t.Context(), pinnedClaim); err != nil {
		t.Fatal(err)
	}
	for pinnedKey, server := range map[string]*miniredis.Miniredis{
		"rl:{#}region:INSTANCE23456722":       local.Miniredis,
		"rl:{#}region:REMOTE2345672222":       remote.Miniredis,
		"rl:{#}0once:rl:INSTANCE23456722:1":   remote.Miniredis,
		"rl:{u42}0once:rl:INSTANCE23456722:1": sharded,
	} {
		key := findKey(t, server, pinned, pinnedKey, regionInstanceID, regionInstanceID.FindString(pinnedKey))
		if value, expected := getString(t, server, key), getString(t, pinned, pinnedKey); value != expected {
			t.Errorf("%s is %q, expected %q", key, value, expected)
		}
	}
}

func TestFormatV1_ProbeKey(t *testing.T) {
	const key, windowModulus = "rl:{u42}0probe", 127
	server := openFormatV1(t).Miniredis
	pinnedValue, pinnedTTL := getString(t, server, key), server.TTL(key)
	link := redistest.StartLink(t, server.Addr())
	client := redis.NewClient(&redis.Options{Addr: link.Addr})
	t.Cleanup(func() { _ = client.Close() })
	l := rltest.NewLimiter(t, client, nil)
	var hasOpened atomic.Bool
	l.Observe(ratelimit.Observer{Breaker: func(string, bool) { hasOpened.Store(true) }})

	link.Set(redistest.Condition{Reply: redistest.NoReply})
	rltest.WaitUntil(t, "the breaker opens", func() bool {
		_, _ = l.Check(t.Context(), pinnedClaim)
		return hasOpened.Load()
	})
	rltest.WaitUntil(t, "a probe adds to "+key, func() bool { return getString(t, server, key) != pinnedValue })
	link.Set(redistest.Condition{})
	before, _ := strconv.Atoi(pinnedValue)
	if after, _ := strconv.Atoi(getString(t, server, key)); after <= before || after%windowModulus != before%windowModulus || server.TTL(key) != pinnedTTL {
		t.Errorf("%s went from %d to %d, with a TTL of %v", key, before, after, server.TTL(key))
	}
}

func startAdmin(t *testing.T, l *ratelimit.Limiter) *admin.Handler {
	page := admin.New(l, admin.Options{
		Authorize: func(*http.Request) (string, error) { return "", nil },
		Policies:  func() []ratelimit.Policy { return nil },
	})
	t.Cleanup(func() { _ = page.Close() })
	return page
}

func decodeJSON[Value any](t *testing.T, text string) (value Value) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("decoding %q: %v", text, err)
	}
	return value
}

// listMembers returns the path and type of each scalar in a decoded JSON value, sorted and distinct.
func listMembers(path string, value any) (members []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			members = append(members, listMembers(path+"."+name, member)...)
		}
	case []any:
		for _, element := range value {
			members = append(members, listMembers(path+"[]", element)...)
		}
	default:
		return []string{path + " " + reflect.TypeOf(value).String()}
	}
	slices.Sort(members)
	return slices.Compact(members)
}

func TestFormatV1_WritesFleetReports(t *testing.T) {
	pinned, fixture, region := openFormatV1(t).Miniredis, rltest.OpenMiniredis(t), rltest.OpenMiniredis(t)
	fixture.SetTime(formatV1Time)

	// A failing region and a shadow's refusal of a tier make a report contain every optional member.
	region.Miniredis.SetError("ERR failing")
	l := fixture.NewLimiter(&ratelimit.Options{Regions: map[string]redis.UniversalClient{"eu": region.Client}})
	page, claim := startAdmin(t, l), pinnedClaim
	claim.Policy.Shadow, claim.Tier, claim.Cost = true, "pro", 11
	if _, err := l.Check(t.Context(), claim); err != nil {
		t.Fatal(err)
	}
	rltest.WaitUntil(t, "the region fails", func() bool { return l.RegionStatuses()[0].Err != nil })
	_ = page.Close()

	server := fixture.Miniredis
	for _, span := range []string{"2m", "15m", "2h"} {
		pinnedKey := "rl:{#fleet}instance:" + span
		key := findKey(t, server, pinned, pinnedKey, fleetInstanceID, "instance")
		rltest.WaitUntil(t, "the final report is published", func() bool { return strings.Contains(getString(t, server, key), `"stopped":true`) })
		members := listMembers("", decodeJSON[any](t, getString(t, server, key)))
		if expected := listMembers("", decodeJSON[any](t, getString(t, pinned, pinnedKey))); !slices.Equal(members, expected) {
			t.Errorf("%s has the members\n%q\nexpected\n%q", key, members, expected)
		}
		entry := server.HGet(findKey(t, server, pinned, "rl:{#fleet}", fleetInstanceID, ""), fleetInstanceID.FindString(key))
		if seconds, _ := strconv.ParseInt(entry, 10, 64); time.Unix(seconds, 0).Sub(formatV1Time).Abs() > time.Minute {
			t.Errorf("the index has %q for %s, expected the Unix time in seconds", entry, key)
		}
	}
}

func TestFormatV1_ReadsFleetReports(t *testing.T) {
	type trafficJSON struct {
		Traffic map[string]any `json:"traffic"`
	}
	fixture := openFormatV1(t)
	page := startAdmin(t, fixture.NewLimiter(nil))
	// Reports are read by Redis's clock, which the instance has read once it publishes.
	rltest.WaitUntil(t, "the instance publishes", func() bool { return fixture.Client.HLen(t.Context(), "rl:{#fleet}").Val() == 2 })
	for _, span := range []string{"2m", "15m", "2h"} {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/api/status?instance=instance&span="+span, nil))
		actual := decodeJSON[trafficJSON](t, w.Body.String()).Traffic
		expected := decodeJSON[trafficJSON](t, getString(t, fixture.Miniredis, "rl:{#fleet}instance:"+span)).Traffic
		for _, totals := range []map[string]any{actual, expected} { // a series depends on the time of the read
			maps.DeleteFunc(totals, func(name string, _ any) bool {
				return slices.Contains([]string{"end", "seconds", "requests", "withoutRedis", "policies"}, name)
			})
		}
		if !reflect.DeepEqual(actual, expected) || !strings.Contains(w.Body.String(), `"admitted":3,"refused":2,"unavailable":1`) {
			t.Errorf("the status for %s is %s\nexpected the totals %v", span, w.Body, expected)
		}
	}
}
