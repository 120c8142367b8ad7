package integration_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func (pair *instancePair) parseKey(text string) keyfuncs.Key {
	pair.t.Helper()
	key, err := keyfuncs.ParseKey(text)
	pair.requireNoError(err)
	return key
}

var operatorScenarios = []scenario{
	{"Inspect charges nothing and counts no violation", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(3) {
			p.Ban = newEscalatingPolicy(1).Ban
			for used := range 4 {
				for i := range 2 {
					s, err := pair.pickInstance(i).Inspect(t.Context(), ratelimit.Claim{Policy: p, Key: rltest.PeerKey})
					if err != nil || s.Used != used || s.Remaining != 3-used || s.Allowed != (used < 3) || s.EffectiveLimit != p.Limit || s.Ban != nil {
						t.Errorf("%v after %d: %+v, %v", p.Limit, used, s, err)
					}
				}
				pair.allow(pair.a, p, rltest.PeerKey)
			}
		}
	}},
	{"ParseKey produces the key of each key function", func(t *testing.T, pair *instancePair) {
		request := rltest.PostBody(`{"email":" Bob@Example.com"}`, "User", "42", "X-Api-Key", "sk_1")
		for text, key := range map[string]keyfuncs.Func{
			"ip:192.0.2.1": keyfuncs.IP(), "user:42": rltest.KeyByUserHeader, "key:sk_1": keyfuncs.Header("X-Api-Key"),
			"192.0.2.1 + email:bob@example.com": keyfuncs.Join(keyfuncs.IP(), keyfuncs.JSONField("email")),
		} {
			p := rltest.NewMinutePolicy("known", 1, key)
			request.ExpectStatuses(t, pair.a.Enforce(p)(rltest.RespondWith(200)), 200, 429)
			pair.requireNoError(pair.a.Reset(t.Context(), p, pair.parseKey(text)))
			request.ExpectStatuses(t, pair.a.Enforce(p)(rltest.RespondWith(200)), 200, 429)
		}
	}},
	{"Reset covers every tier and the override, and no other client", func(t *testing.T, pair *instancePair) {
		p := ratelimit.Policy{Name: "api", Limit: newHourlyLimit(1), Tiers: map[string]algorithms.Limit{
			"pro": algorithms.TokenBucket(1, time.Minute), "staff": algorithms.Unlimited(),
		}}
		consume := func(tier string, key keyfuncs.Key) bool {
			decision, err := pair.a.Check(t.Context(), ratelimit.Claim{Policy: p, Key: key, Tier: tier})
			return err == nil && decision.Allowed
		}
		all := func() []bool {
			admitted := []bool{consume("", rltest.UserKey), consume("", rltest.PeerKey), consume("pro", rltest.PeerKey)}
			pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.PeerKey, Limit: algorithms.Daily(1, "")})
			return append(admitted, consume("", rltest.PeerKey))
		}
		all()
		pair.requireNoError(pair.a.Reset(t.Context(), p, rltest.PeerKey))
		pair.requireNoError(pair.a.RemoveOverride(t.Context(), "", rltest.PeerKey))
		if admitted := all(); !slices.Equal(admitted, []bool{false, true, true, true}) {
			t.Errorf("admitted after the reset: %v", admitted)
		}
	}},
	{"an IP ban applies under any key, and charges nothing", func(t *testing.T, pair *instancePair) {
		p, free := rltest.NewMinutePolicy("users", 5, rltest.KeyByUserHeader), ratelimit.Policy{Name: "free", Limit: algorithms.Unlimited()}
		request := rltest.GetWithHeader("User", "someone")
		pair.requireNoError(pair.a.Ban(t.Context(), ratelimit.Ban{Key: rltest.PeerKey, Note: "scraper"}))
		for _, h := range []http.Handler{pair.a.Enforce(p)(rltest.RespondWith(200)), pair.newInstance().Enforce(free)(rltest.RespondWith(200))} {
			rltest.ExpectResponse(t, request.Send(h), 429, "Retry-After", "")
		}
		rltest.GetFromPeer("192.0.2.2:1", "User", "someone").ExpectStatuses(t, pair.a.Enforce(p)(rltest.RespondWith(200)), 200)
		if s := pair.getStatus(p, rltest.PeerKey); s.Allowed || s.Ban == nil || *s.Ban != (ratelimit.Ban{Key: rltest.PeerKey, Note: "scraper"}) {
			t.Errorf("inspected: %+v, %+v", s, s.Ban)
		}
		pair.requireNoError(pair.b.Unban(t.Context(), "", rltest.PeerKey))
		rltest.ExpectResponse(t, request.Send(pair.b.Enforce(p)(rltest.RespondWith(200))), 200, rltest.HeaderRemaining, "3")
	}},
	{"a ban of a key part applies to one policy, and expires", func(t *testing.T, pair *instancePair) {
		join := keyfuncs.JoinKeys(rltest.PeerKey, pair.parseKey("email:bob@example.com"))
		pair.requireNoError(pair.a.Ban(t.Context(), ratelimit.Ban{Policy: "api", Key: pair.parseKey("email:BOB@example.com"), Until: pair.getTimeInOneHour()}))
		// The store's clock differs from the process's by years, and the new instance has not yet read it.
		if actual := pair.allow(pair.newInstance(), newPlanPolicy(), join); actual.Reason != ratelimit.Banned || (actual.RetryAfter-time.Hour).Abs() > 20*time.Second {
			t.Errorf("during the ban: %+v", actual)
		}
		if !pair.allow(pair.a, rltest.NewMinutePolicy("other", 5, nil), join).Allowed {
			t.Error("the ban applies to another policy")
		}
		pair.Advance(time.Hour + time.Second)
		if actual := pair.allow(pair.newInstance(), newPlanPolicy(), join); !actual.Allowed {
			t.Errorf("after the ban: %+v", actual)
		}
	}},
	{"pagination returns each rule once, in order, under concurrent changes", func(t *testing.T, pair *instancePair) {
		user := func(i int) keyfuncs.Key { return keyfuncs.UserKey(fmt.Sprintf("%02d", i)) }
		rltest.RunConcurrently(25, func(i int) bool {
			pair.requireNoError(pair.pickInstance(i).Ban(t.Context(), ratelimit.Ban{Key: user(i)}))
			return pair.pickInstance(i).SetOverride(t.Context(), ratelimit.Override{Key: user(i), Tier: "pro"}) == nil
		})
		var actual []string
		for page, n := (ratelimit.Page{Size: 10}), 0; n == 0 || page.After != ""; n++ {
			bans, cursor, err := pair.pickInstance(n).Bans(t.Context(), page)
			pair.requireNoError(err)
			for _, b := range bans {
				actual = append(actual, strings.TrimPrefix(b.Key.String(), "user:"))
			}
			page.After, actual = cursor, append(actual, "|")
			pair.requireNoError(pair.a.Unban(t.Context(), "", bans[len(bans)-1].Key))
			pair.requireNoError(pair.a.Unban(t.Context(), "", user(22)))
			pair.requireNoError(pair.b.Ban(t.Context(), ratelimit.Ban{Key: user(30 + n)}))
		}
		const expected = "00 01 02 03 04 05 06 07 08 09 | 10 11 12 13 14 15 16 17 18 19 | 20 21 23 24 30 31 |"
		if strings.Join(actual, " ") != expected {
			t.Errorf("got  %s\nexpected %s", strings.Join(actual, " "), expected)
		}
		if list, cursor, err := pair.b.Overrides(t.Context(), ratelimit.Page{Size: 25}); len(list) != 25 || cursor != "" || err != nil {
			t.Errorf("%d overrides, the cursor %q, %v", len(list), cursor, err)
		}
	}},
}

// endlessScanHook is a go-redis hook that keeps the HSCAN of the rules from ever completing.
type endlessScanHook struct{ *outageHook }

func (endlessScanHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if cmd.Name() == "hscan" {
				cmd.Args()[1], cmd.Args()[2] = "filler", 0
			}
		}
		return next(ctx, cmds)
	}
}

func TestRules_ApplyBeforeFirstLoadCompletes(t *testing.T) {
	pair := newInstancePair(t, rltest.OpenRedis(t), "rl")
	ctx, email := t.Context(), pair.parseKey("email:bob@example.com")
	pair.requireNoError(pair.a.Ban(ctx, ratelimit.Ban{Key: rltest.PeerKey}))
	pair.requireNoError(pair.a.Ban(ctx, ratelimit.Ban{Policy: "api", Key: email, Until: pair.getTimeInOneHour()}))
	pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.UserKey, Limit: newHourlyLimit(7)})
	pair.requireNoError(cmp.Or(pair.a.Close(), pair.b.Close()))
	var filler []string
	for i := range 4000 {
		filler = append(filler, strconv.Itoa(i))
	}
	pair.requireNoError(pair.Client.HSet(ctx, "filler", filler).Err())
	pair.Client.AddHook(endlessScanHook{new(outageHook)})

	l := pair.newInstance()
	rltest.GetWithHeader("User", "anyone").ExpectStatuses(t, l.Enforce(rltest.NewMinutePolicy("users", 5, rltest.KeyByUserHeader))(rltest.EchoBody), 429)
	actual := pair.allow(l, newPlanPolicy(), keyfuncs.JoinKeys(keyfuncs.UserKey("anyone"), email))
	if actual.Reason != ratelimit.Banned || (actual.RetryAfter-time.Hour).Abs() > time.Minute {
		t.Errorf("with a banned part: %+v", actual)
	}
	pair.expectLimit(l, newPlanPolicy(), rltest.UserKey, 7)
	pair.expectLimit(l, newPlanPolicy(), keyfuncs.UserKey("anyone"), 1e6)
}

func TestOperatorCalls_InvalidArguments(t *testing.T) {
	l, ctx := rltest.NewLimiter(t, nil, nil), t.Context()
	_, _, err := l.Bans(ctx, ratelimit.Page{After: "?"})
	rltest.ExpectErrorContaining(t, err, "not a cursor")
	_, _, err = l.Overrides(ctx, ratelimit.Page{Size: -1})
	rltest.ExpectErrorContaining(t, err, "negative")
	_, err = l.Inspect(ctx, ratelimit.Claim{Policy: newPlanPolicy()})
	for _, err := range []error{
		err, l.Reset(ctx, newPlanPolicy(), keyfuncs.Key{}), l.Ban(ctx, ratelimit.Ban{}),
		l.Unban(ctx, "", keyfuncs.Key{}), l.RemoveOverride(ctx, "", keyfuncs.Key{}),
	} {
		rltest.ExpectErrorContaining(t, err, "zero Key")
	}
	rltest.ExpectErrorContaining(t, l.Reset(ctx, ratelimit.Policy{Name: "api"}, rltest.UserKey), "no limit is set")
}
