package rules

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// startRegions returns three regions. The writer of the first also writes to the other two.
func startRegions(t *testing.T) (local, eu, asia *fixture) {
	newRegion := func() *fixture { return newFixture(t, redistest.Start(t).Client()) }
	local, eu, asia = newRegion(), newRegion(), newRegion()
	local.writer.AddRegion("eu", eu.client)
	local.writer.AddRegion("asia", asia.client)
	return local, eu, asia
}

func (f *fixture) setScriptsAllowed(isAllowed bool) {
	permission := map[bool]string{true: "+eval", false: "-eval"}[isAllowed]
	requireNoError(f.t, f.client.Do(f.t.Context(), "acl", "setuser", "default", permission).Err())
}

func TestRegions_ErrorNamesRegionAndRepeatCompletes(t *testing.T) {
	local, eu, asia := startRegions(t)
	ctx, ban := t.Context(), Rule{ID: ID{Ban, newUserBan(0).Key, "any"}}
	requireNoError(t, local.writer.Put(ctx, ban, time.Hour))
	for _, f := range []*fixture{local, eu, asia} {
		f.expectBans(0, 1, f.reader)
	}

	asia.setScriptsAllowed(false)
	err := local.writer.Remove(ctx, ban.ID)
	if !errors.Is(err, ErrUnconfirmed) || !strings.Contains(err.Error(), `region "asia"`) || strings.Contains(err.Error(), `"eu"`) {
		t.Fatalf("Remove: %v", err)
	}
	local.expectBans(0, 0, local.reader)
	eu.expectBans(0, 0, eu.reader)
	asia.expectBans(0, 1, asia.reader)

	asia.setScriptsAllowed(true)
	rules, err := local.writer.ListForKeyInAllRegions(ctx, ban.Key)
	if err != nil || len(rules) != 1 {
		t.Fatalf("ListForKeyInAllRegions: %v, %v", rules, err)
	}
	requireNoError(t, local.writer.Remove(ctx, rules[0].ID))
	asia.expectBans(0, 0, asia.reader)
}

func TestRegions_LocalFailureChangesNoRegion(t *testing.T) {
	local, eu, _ := startRegions(t)
	local.setScriptsAllowed(false)
	if err := local.writer.Put(t.Context(), newUserBan(0), 0); err == nil || errors.Is(err, ErrUnconfirmed) {
		t.Errorf("Put: %v", err)
	}
	eu.expectBans(0, 0, eu.reader)
}

func TestRegions_RecordsArriveAfterPartitionUnlessRemoved(t *testing.T) {
	local, eu, asia := startRegions(t)
	kept, removed, endMillis := keyfuncs.UserKey("kept"), keyfuncs.UserKey("removed"), time.Now().Add(time.Hour).UnixMilli()
	hasRecord := func(f *fixture, key keyfuncs.Key) bool {
		f.poll(f.reader)
		return f.reader.Find(Query{Policy: "login", Key: key}).AutoBanEndMillis == endMillis
	}
	asia.setScriptsAllowed(false)
	local.writer.RecordAutoBan("login", kept, endMillis)
	local.writer.RecordAutoBan("login", removed, endMillis)
	waitUntil(t, "eu has both records", func() bool { return hasRecord(eu, kept) && hasRecord(eu, removed) })

	requireNoError(t, local.newSet().Remove(t.Context(), ID{AutoBanRecord, removed, "login"}))
	waitUntil(t, "the removed record is dequeued", func() bool { return len(local.writer.regions[0].records.snapshot()) == 1 })
	asia.setScriptsAllowed(true)
	waitUntil(t, "asia has the record", func() bool { return hasRecord(asia, kept) })
	if hasRecord(asia, removed) {
		t.Error("asia received the removed record")
	}

	last := keyfuncs.UserKey("last")
	local.writer.RecordAutoBan("login", last, endMillis)
	if local.writer.Close(); !hasRecord(eu, last) || !hasRecord(local, last) {
		t.Error("Close did not deliver the pending record")
	}
}
