package integration_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newPrefixKey(cidr string) keyfuncs.Key { return keyfuncs.PrefixKey(netip.MustParsePrefix(cidr)) }

var rangeScenarios = []scenario{
	{"a range ban applies under any key, on every instance, until Unban", func(t *testing.T, pair *instancePair) {
		p := rltest.NewMinutePolicy("api", 1e6, rltest.KeyByUserHeader)
		running := pair.b.Enforce(p)(rltest.EchoBody)
		_, _, err := pair.b.Bans(t.Context(), ratelimit.Page{}) // loads the rules, so that the bans arrive by polling
		pair.requireNoError(err)
		for _, cidr := range []string{"2001:db8:7::/48", "203.0.113.0/25"} {
			pair.requireNoError(pair.a.Ban(t.Context(), ratelimit.Ban{Key: newPrefixKey(cidr)}))
		}
		inRange := rltest.GetFromPeer("203.0.113.9:1", "User", "ann")
		rltest.WaitUntil(t, "the second instance applies the ban", func() bool { return inRange.Send(running).Code == 429 })
		for peer, status := range map[string]int{
			"203.0.113.0:1": 429, "203.0.113.127:1": 429, "203.0.113.128:1": 200, "203.0.112.255:1": 200,
			"[::ffff:203.0.113.7]:1": 429, "[64:ff9b::203.0.113.7]:1": 429,
			"[2001:db8:7:ffff::1]:1": 429, "[2001:db8:8::1]:1": 200,
		} {
			rltest.GetFromPeer(peer, "User", "ann").ExpectStatuses(t, running, status)
			rltest.GetFromPeer(peer, "User", "ann").ExpectStatuses(t, pair.newInstance().Enforce(p)(rltest.EchoBody), status)
		}
		if status := pair.getStatus(p, pair.parseKey("203.0.113.9")); status.Ban == nil || status.Ban.Key != newPrefixKey("203.0.113.0/25") {
			t.Errorf("Inspect of an IP in the range: %+v", status)
		}
		pair.requireNoError(pair.a.Unban(t.Context(), "", newPrefixKey("203.0.113.0/25")))
		rltest.WaitUntil(t, "the second instance admits again", func() bool { return inRange.Send(running).Code == 200 })
	}},
	{"the narrowest range override applies", func(_ *testing.T, pair *instancePair) {
		for cidr, count := range map[string]int{"10.0.0.0/8": 8, "10.1.0.0/16": 16, "10.1.2.3/32": 32} {
			pair.setOverride(ratelimit.Override{Policy: "api", Key: newPrefixKey(cidr), Limit: newHourlyLimit(count)})
		}
		for ip, expected := range map[string]int{"10.2.0.1": 8, "10.1.0.1": 16, "10.1.2.3": 32, "11.0.0.1": 1e6} {
			pair.expectLimit(pair.newInstance(), newPlanPolicy(), pair.parseKey(ip), expected)
		}
	}},
	{"IPPrefix counts all subnets of a /48 together", func(t *testing.T, pair *instancePair) {
		p := rltest.NewMinutePolicy("network", 5, keyfuncs.IPPrefix(32, 48))
		admitted := rltest.RunConcurrently(40, func(i int) bool {
			return rltest.GetFromPeer(fmt.Sprintf("[2001:db8:7:%x::1]:1", i)).Send(pair.pickInstance(i).Enforce(p)(rltest.EchoBody)).Code == 200
		})
		expectCount(t, "admitted", admitted, 5)
		rltest.GetFromPeer("[2001:db8:8::1]:1").ExpectStatuses(t, pair.a.Enforce(p)(rltest.EchoBody), 200)
		pair.expectUsage(p, keyfuncs.Key{}, map[keyfuncs.Key]int{newPrefixKey("2001:db8:7::/48"): 5, newPrefixKey("2001:db8:8::/48"): 1})
	}},
}
