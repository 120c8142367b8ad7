package rules

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func (f *fixture) expectPolicies(key keyfuncs.Key, expected ...string) {
	f.t.Helper()
	rules, err := f.writer.ListForKey(f.t.Context(), key)
	var actual []string
	for _, rule := range rules {
		actual = append(actual, rule.Policy)
	}
	if err != nil || !slices.Equal(actual, expected) {
		f.t.Errorf("ListForKey(%v): policies %q, error %v; expected %q", key, actual, err, expected)
	}
}

// countScans returns a pointer to the number of HSCAN commands from now on.
func (f *fixture) countScans() *int {
	count := new(int)
	f.client.AddHook(commandHook(func(cmd redis.Cmder) {
		if cmd.Name() == "hscan" {
			*count++
		}
	}))
	return count
}

func TestSingleRuleCalls_DoNotScan(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		ctx, key, scanCount := t.Context(), keyfuncs.UserKey("1"), f.countScans()
		f.writeBans(actionPut, 0, 100, 0)
		requireNoError(t, f.writer.Put(ctx, Rule{ID: ID{Override, key, "api"}, Tier: "pro"}, time.Hour))
		requireNoError(t, f.writer.Put(ctx, Rule{ID: ID{Ban, key, "ap"}}, 0))
		f.writer.poller.records.add(ID{AutoBanRecord, key, "login"}, time.Now().Add(time.Hour).UnixMilli(), 1)
		f.expectPolicies(key, "", "ap", "api", "login")

		requireNoError(t, f.writer.Remove(ctx, ID{Ban, key, ""}))
		if rules, err := f.writer.Get(ctx, ID{Ban, key, ""}, ID{Override, key, "api"}); err != nil || len(rules) != 1 || rules[0].Tier != "pro" {
			t.Errorf("Get: %v, %v", rules, err)
		}
		matches, err := f.writer.NewFetcher().Fetch(ctx, []Query{{Policy: "ap", Key: key}, {Policy: "login", Key: key}})
		if err != nil || matches[0].Ban == nil || matches[1].Ban != nil || matches[1].AutoBanEndMillis == 0 {
			t.Errorf("Fetch: %+v, %v", matches, err)
		}
		if *scanCount > 0 || !f.writer.IsEmpty() {
			t.Errorf("%d scans; the cache is empty: %t", *scanCount, f.writer.IsEmpty())
		}
	})
}

func TestFetcher_UsesCacheAfterMaxFetchedIDs(t *testing.T) {
	f, ctx := newFixture(t, redistest.Start(t).Client()), t.Context()
	queries := slices.Repeat([]Query{{Policy: "api", Key: keyfuncs.IPKey(netip.MustParseAddr("2001:db8::1"))}}, 64)
	fetcher := f.reader.NewFetcher()
	for fetcher.fetchedCount < maxFetchedIDs {
		if matches, err := fetcher.Fetch(ctx, queries); err != nil || matches[0].Ban != nil || f.reader.IsLoaded() {
			t.Fatalf("Fetch: %+v, %v; IsLoaded: %t", matches, err, f.reader.IsLoaded())
		}
	}
	requireNoError(t, f.writer.Put(ctx, Rule{ID: ID{Ban, keyfuncs.PrefixKey(netip.MustParsePrefix("2001:db8::/32")), ""}}, 0))
	expectBan := func() {
		t.Helper()
		if matches, err := fetcher.Fetch(ctx, queries); err != nil || matches[0].Ban == nil {
			t.Fatalf("Fetch: %+v, %v; expected a ban", matches, err)
		}
	}
	expectBan()
	f.reader.Close() // any further read from Redis fails
	expectBan()
}

func TestListForKey_ScansUntilStaleIndexIsRebuilt(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		ctx, key, scanCount := t.Context(), keyfuncs.UserKey(`[a]*\`), f.countScans()
		for _, id := range []ID{{Ban, key, "api"}, {Ban, keyfuncs.UserKey(`ab\`), "other"}} {
			requireNoError(t, f.writer.Put(ctx, Rule{ID: id}, 0))
		}
		// A change by a version that does not maintain the index.
		field := ID{Ban, key, "login"}.encodeField()
		requireNoError(t, f.client.HSet(ctx, hashKey, field, "0\t\t\t", "#", "3", "#3", "3:1:"+field).Err())
		f.writeBans(actionPut, 0, 1, 0)
		if f.expectPolicies(key, "api", "login"); *scanCount == 0 {
			t.Error("the stale index was used")
		}
		f.poll(f.reader)
		*scanCount = 0
		if f.expectPolicies(key, "api", "login"); *scanCount > 0 {
			t.Error("the index was not rebuilt")
		}
	})
}

func TestListForKey_MorePoliciesThanIndexHolds(t *testing.T) {
	f, key := newFixture(t, redistest.Start(t).Client()), keyfuncs.UserKey("a")
	var policies []string
	for i := range maxPolicyIndexBytes/60 + 10 {
		policies = append(policies, strings.Repeat("p", 56)+strconv.Itoa(1000+i))
		requireNoError(t, f.writer.Put(t.Context(), Rule{ID: ID{Ban, key, policies[i]}}, 0))
	}
	f.poll(f.reader)
	f.expectPolicies(key, policies...)
	if length := f.client.HStrLen(t.Context(), hashKey, policyIndexField).Val(); length > maxPolicyIndexBytes {
		t.Errorf("the index has %d bytes", length)
	}
}

func TestPrefetch_MergesConcurrentCalls(t *testing.T) {
	const callerCount, idsPerQuery = 50, 5
	f := newFixture(t, redistest.Start(t).Client())
	f.writeBans(actionPut, 0, callerCount, 0)
	s, commandCount := f.reader, 0
	s.poller.startOnce.Do(func() {}) // the first load never ends
	f.client.AddHook(commandHook(func(redis.Cmder) { commandCount++ }))

	s.prefetches.readMu.Lock() // as during an earlier read
	var callers sync.WaitGroup
	for user := range callerCount {
		callers.Go(func() {
			query := Query{Policy: "api", Key: newUserBan(user).Key}
			if waited := s.Prefetch([]Query{query}); waited != 0 || s.Find(query).Ban == nil {
				t.Errorf("user %d: waited %v, match %+v", user, waited, s.Find(query))
			}
		})
	}
	waitUntil(t, "all callers are queued", func() bool {
		s.prefetches.mu.Lock()
		defer s.prefetches.mu.Unlock()
		return s.prefetches.next != nil && len(s.prefetches.next.ids) == callerCount*idsPerQuery
	})
	s.prefetches.readMu.Unlock()
	if callers.Wait(); commandCount != 1 {
		t.Errorf("%d commands, expected 1", commandCount)
	}
}

func TestPrefetch_StopsWaitingForSilentRedis(t *testing.T) {
	link := redistest.StartLink(t, redistest.Start(t).Addr)
	link.Set(redistest.Condition{Silent: true})
	client := redis.NewClient(&redis.Options{Addr: link.Addr})
	defer client.Close()
	const timeout = 50 * time.Millisecond
	s := NewInRedis(client, hashKey, timeout, slog.New(slog.DiscardHandler))
	defer s.Close()
	queries := []Query{{Policy: "api", Key: keyfuncs.GlobalKey()}}
	if waited := s.Prefetch(queries); waited != timeout || !s.IsLoaded() || s.Prefetch(queries) != 0 {
		t.Errorf("waited %v; IsLoaded: %t", waited, s.IsLoaded())
	}
	if _, err := s.NewFetcher().Fetch(t.Context(), queries); err == nil || errors.Is(err, ErrUnconfirmed) {
		t.Errorf("Fetch: %v", err)
	}
}
