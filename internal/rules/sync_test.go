package rules

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestPoll_FollowsLogUntilItWraps(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		f.writeBans(actionPut, 0, 10, 0)
		f.expectBans(0, 10, f.reader)
		first, end := 0, 10
		for _, step := range []struct{ changes, scans int }{{3, 1}, {logLength - 1, 1}, {logLength, 2}, {3, 2}, {logLength + 500, 3}} {
			f.writeBans(actionRemove, first, first+2, 0)
			f.writeBans(actionPut, end, end+step.changes-2, 0)
			first, end = first+2, end+step.changes-2
			if f.expectBans(first, end, f.reader); f.reader.poller.scanCount != step.scans {
				t.Errorf("after %d changes: %d scans, expected %d", step.changes, f.reader.poller.scanCount, step.scans)
			}
		}
		if log := f.log.String(); log != "" {
			t.Errorf("unexpected log: %s", log)
		}
	})
}

func TestPoll_SkipsMalformedFields(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		f.writeBans(actionPut, 0, 3, 0)
		requireNoError(t, f.client.HSet(t.Context(), hashKey,
			newUserBan(2).encodeField(), "junk", newUserBan(7).encodeField(), "0\tno limit\t\t", "junk", "", "\t\tb", "0\t\t\t").Err())
		f.expectBans(0, 2, f.reader)
	})
}

func TestPoll_DeletesExpiredRulesButNotReplacedOnes(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		ctx, p := t.Context(), f.reader.poller
		f.writeBans(actionPut, 0, expiriesPerPoll+50, time.Millisecond)
		requireNoError(t, p.syncCache(ctx))
		time.Sleep(5 * time.Millisecond)
		f.writeBans(actionPut, 0, 1, time.Hour) // not yet in the reader's cache
		requireNoError(t, f.reader.hash.runScript(ctx, testTimeout))
		requireNoError(t, p.maintainHash(ctx))
		requireNoError(t, p.maintainHash(ctx))
		f.expectBans(0, 1, f.reader)
		fields := slices.DeleteFunc(f.client.HKeys(ctx, hashKey).Val(), func(field string) bool { return field[0] == '#' })
		if cachedCount := len(f.reader.cache.Load().byKey); len(fields) != 1 || cachedCount != 1 {
			t.Errorf("%d rules remain in Redis and %d in the cache, expected 1", len(fields), cachedCount)
		}
	})
}

func TestPoll_ReadsFullRedis(t *testing.T) {
	f := newFixture(t, redistest.Start(t).Client())
	f.writeBans(actionPut, 0, 3, time.Hour)
	requireNoError(t, f.client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	f.reader.poller.records.add(ID{AutoBanRecord, newUserBan(9).Key, "login"}, time.Now().Add(time.Hour).UnixMilli(), 1)
	f.expectBans(0, 3, f.reader)
	f.writeBans(actionRemove, 0, 1, 0)
	f.expectBans(1, 3, f.reader)
}

func TestPoll_LogsDeniedCommandOnce(t *testing.T) {
	f := newFixture(t, redistest.Start(t).Client())
	requireNoError(t, f.writer.Put(t.Context(), newUserBan(1), 0))
	requireNoError(t, f.client.Do(t.Context(), "acl", "setuser", "default", "-hscan").Err())
	for range 3 {
		if f.reader.Refresh(t.Context()) == nil {
			t.Error("Refresh returned no error")
		}
	}
	if log := f.log.String(); strings.Count(log, "NOPERM") != 1 {
		t.Errorf("log: %s", log)
	}
}
