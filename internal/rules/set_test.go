package rules

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestRecordAutoBan_BoundedUntilRecordsExpire(t *testing.T) {
	now := time.Now()
	inMemory := NewInMemory(func() time.Time { return now })
	for _, s := range []*Set{inMemory, newFixture(t, redistest.Start(t).Client()).reader} {
		endMillis := now.Add(time.Hour).UnixMilli()
		for user := range maxAutoBanRecords + 500 {
			if s.RecordAutoBan("login", newUserBan(user).Key, endMillis); (user+1)%500 == 0 {
				requireNoError(t, s.Refresh(t.Context()))
			}
		}
		if count := countActive(s, AutoBanRecord); count != maxAutoBanRecords {
			t.Errorf("%d records, expected %d", count, maxAutoBanRecords)
		}
		if match := s.Find(Query{Policy: "login", Key: newUserBan(0).Key}); match != (Match{AutoBanEndMillis: endMillis}) {
			t.Errorf("match = %+v", match)
		}
	}
	now = now.Add(time.Hour)
	inMemory.RecordAutoBan("login", newUserBan(-1).Key, now.Add(time.Minute).UnixMilli())
	if count, cachedCount := countActive(inMemory, AutoBanRecord), len(inMemory.cache.Load().byKey); count != 1 || cachedCount != 1 {
		t.Errorf("after expiry: %d listed and %d cached, expected 1", count, cachedCount)
	}
}

func TestList_AgreesWithMap(t *testing.T) {
	s, notes, random := NewInMemory(time.Now), map[string]string{}, rand.New(rand.NewPCG(1, 1))
	for _, changeCount := range []int{0, 1, 300, 1, 2, 50, 2048, 7, 300} {
		for i := range changeCount {
			ban := newUserBan(random.IntN(200))
			if ban.Note = strconv.Itoa(i); random.IntN(3) == 0 {
				delete(notes, ban.encodeField())
				requireNoError(t, s.Remove(t.Context(), ban.ID))
			} else {
				notes[ban.encodeField()] = ban.Note
				requireNoError(t, s.Put(t.Context(), ban, 0))
			}
		}
		listedCount, previous := 0, ""
		for options, hasMore := (ListOptions{Kinds: []Kind{Ban}, Size: 17}), true; hasMore; hasMore = options.Cursor != "" {
			page, err := s.List(t.Context(), options)
			if err != nil || page.Total != len(notes) || len(page.Rules) != min(17, len(notes)-listedCount) {
				t.Fatalf("page of %d, total %d of %d, error %v", len(page.Rules), page.Total, len(notes), err)
			}
			for _, rule := range page.Rules {
				if note, found := notes[rule.field]; !found || note != rule.Note || rule.field <= previous {
					t.Fatalf("%+v follows %q", rule, previous)
				}
				previous, listedCount = rule.field, listedCount+1
			}
			options.Cursor = page.NextCursor
		}
		if listedCount != len(notes) {
			t.Fatalf("%d listed, expected %d", listedCount, len(notes))
		}
	}
}

func TestList_Filter(t *testing.T) {
	s := NewInMemory(time.Now)
	requireNoError(t, s.Put(t.Context(), Rule{ID: ID{Ban, keyfuncs.UserKey("Alice"), "login"}, Note: "Scraper"}, 0))
	requireNoError(t, s.Put(t.Context(), Rule{ID: ID{Ban, keyfuncs.UserKey("carol"), ""}}, 0))
	for filter, expected := range map[string]int{"": 2, "USER:": 2, "alice": 1, "LOG": 1, "scrap": 1, "b": 0} {
		if page, _ := s.List(t.Context(), ListOptions{Kinds: []Kind{Ban}, Filter: filter, Size: 10}); page.Total != expected || len(page.Rules) != expected {
			t.Errorf("filter %q: total %d, page of %d, expected %d", filter, page.Total, len(page.Rules), expected)
		}
	}
}

func TestPut_VisibleToFindDuringFirstLoad(t *testing.T) {
	f := newFixture(t, redistest.Start(t).Client())
	for user := range 100 {
		s, query := f.newSet(), Query{Policy: "api", Key: newUserBan(user).Key}
		s.poller.start()
		requireNoError(t, s.Put(t.Context(), newUserBan(user), 0))
		if !s.IsLoaded() {
			s.Prefetch([]Query{query})
		}
		if s.Find(query).Ban == nil {
			t.Fatalf("user %d is not banned", user)
		}
		s.Close()
	}
}

func TestPut_UnconfirmedOnlyIfOutcomeIsUnknown(t *testing.T) {
	server := redistest.Start(t)
	link := redistest.StartLink(t, server.Addr)
	put := func(addr string, beforePut func()) error {
		client := redis.NewClient(&redis.Options{Addr: addr, DialerRetries: 1})
		defer client.Close()
		s := NewInRedis(client, hashKey, testTimeout, slog.New(slog.DiscardHandler))
		defer s.Close()
		_, _ = s.Get(t.Context(), newUserBan(1).ID) // opens a connection if the server is up
		beforePut()
		return s.Put(t.Context(), newUserBan(1), 0)
	}

	err := put(link.Addr, func() { link.Set(redistest.Condition{Reply: redistest.NoReply}) })
	if !errors.Is(err, ErrUnconfirmed) || !server.Client().HExists(t.Context(), hashKey, newUserBan(1).encodeField()).Val() {
		t.Errorf("lost reply: %v", err)
	}
	err = put(server.Addr, func() { server.Client().ConfigSet(t.Context(), "maxmemory", "1") })
	if err == nil || errors.Is(err, ErrUnconfirmed) {
		t.Errorf("full Redis: %v", err)
	}
	server.Close()
	if err := put(server.Addr, func() {}); err == nil || errors.Is(err, ErrUnconfirmed) {
		t.Errorf("refused connection: %v", err)
	}
}
