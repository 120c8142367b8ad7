package rules

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/racetest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func parseKey(tb testing.TB, text string) keyfuncs.Key {
	tb.Helper()
	key, err := keyfuncs.ParseKey(text)
	requireNoError(tb, err)
	return key
}

func getNote(rule *Rule) string {
	if rule == nil {
		return ""
	}
	return rule.Note
}

// The same queries go through the loaded cache, Prefetch and Fetch.
func TestMatch_ScopeAndPrecedence(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		for _, rule := range []struct {
			kind              Kind
			key, policy, note string
		}{
			{Override, "ip:192.0.2.1", "api", "partner IP"},
			{Override, "ip:192.0.2.2", "", "IP, all policies"},
			{Override, "ip:192.0.2.0/28", "api", "narrow range"},
			{Override, "ip:192.0.0.0/16", "api", "wide range"},
			{Override, "ip:172.16.0.0/12", "", "range, all policies"},
			{Override, "user:pro", "api", "user"},
			{Override, "user:any", "", "user, all policies"},
			{Override, "user:pro + route:GET /a", "api", "join"},
			{Ban, "ip:10.0.0.0/8", "", "IPv4 range"},
			{Ban, "ip:2001:db8:1::/48", "api", "IPv6 range"},
			{Ban, "cidr:2001:db8:2::1/128", "", "one IPv6 address"},
			{Ban, "ip:2001:db8:3::/64", "", "IPv6 subscriber"},
		} {
			requireNoError(t, f.writer.Put(t.Context(), Rule{ID: ID{rule.kind, parseKey(t, rule.key), rule.policy}, Note: rule.note}, 0))
		}
		f.poll(f.reader)
		for _, test := range []struct{ policy, key, clientIP, override, ban string }{
			{"api", "user:x", "192.0.2.1", "partner IP", ""},
			{"web", "user:x", "192.0.2.1", "", ""},
			{"web", "user:x", "192.0.2.2", "", ""},
			{"web", "ip:192.0.2.2", "", "IP, all policies", ""},
			{"api", "user:x", "192.0.2.3", "narrow range", ""},
			{"api", "user:x", "192.0.2.16", "wide range", ""},
			{"api", "ip:192.0.2.0/24", "", "wide range", ""},
			{"api", "user:x", "172.16.0.1", "", ""},
			{"api", "user:x + ip:172.16.0.1", "", "range, all policies", ""},
			{"api", "user:pro", "192.0.2.1", "user", ""},
			{"api", "user:any", "192.0.2.1", "partner IP", ""},
			{"api", "user:pro + route:GET /a", "", "join", ""},
			{"api", "user:pro + route:GET /b", "", "user", ""},
			{"api", "user:x", "10.255.255.255", "", "IPv4 range"},
			{"api", "user:x", "11.0.0.0", "", ""},
			{"api", "user:x", "::ffff:10.1.1.1", "", "IPv4 range"},
			{"api", "user:x", "64:ff9b::10.1.1.1", "", "IPv4 range"},
			{"api", "ip:10.1.1.1", "", "", "IPv4 range"},
			{"api", "user:x", "2001:db8:1:ffff::1", "", "IPv6 range"},
			{"api", "user:x", "2001:db8:1::1%eth0", "", "IPv6 range"},
			{"web", "user:x", "2001:db8:1:ffff::1", "", ""},
			{"api", "ip:2001:db8:2::1", "2001:db8:2::1", "", "one IPv6 address"},
			{"api", "ip:2001:db8:2::2", "2001:db8:2::2", "", ""},
			{"api", "user:x", "2001:db8:3::9", "", "IPv6 subscriber"},
		} {
			clientIP, _ := netip.ParseAddr(test.clientIP)
			query := Query{test.policy, parseKey(t, test.key), clientIP}
			fetched, err := f.writer.NewFetcher().Fetch(t.Context(), []Query{query})
			requireNoError(t, err)
			loading := f.newSet()
			loading.poller.startOnce.Do(func() {}) // the first load never ends
			loading.Prefetch([]Query{query})
			for method, match := range map[string]Match{"Find": f.reader.Find(query), "Fetch": fetched[0], "Prefetch": loading.Find(query)} {
				if getNote(match.Override) != test.override || getNote(match.Ban) != test.ban {
					t.Errorf("%s %+v: override %q, ban %q", method, test, getNote(match.Override), getNote(match.Ban))
				}
			}
		}
	})
}

func getRandomIP(random *rand.Rand) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(random.IntN(256)), byte(random.IntN(256)), byte(random.IntN(256))})
}

func TestFind_RangesAgreeWithLinearSearch(t *testing.T) {
	s, random := NewInMemory(time.Now), rand.New(rand.NewPCG(2, 2))
	var banned []netip.Prefix
	for range 2000 {
		if len(banned) > 20 {
			removed := banned[0]
			banned = slices.DeleteFunc(banned, func(p netip.Prefix) bool { return p == removed })
			requireNoError(t, s.Remove(t.Context(), ID{Ban, keyfuncs.PrefixKey(removed), ""}))
		}
		prefix := netip.PrefixFrom(getRandomIP(random), min(random.IntN(400), 10+random.IntN(23))).Masked()
		banned = append(banned, prefix)
		requireNoError(t, s.Put(t.Context(), Rule{ID: ID{Ban, keyfuncs.PrefixKey(prefix), ""}}, 0))
		for _, ip := range []netip.Addr{getRandomIP(random), prefix.Addr(), prefix.Addr().Prev()} {
			expected := slices.ContainsFunc(banned, func(p netip.Prefix) bool { return p.Contains(ip) })
			if actual := s.Find(Query{"api", keyfuncs.GlobalKey(), ip}).Ban != nil; actual != expected {
				t.Fatalf("%v is banned: %t, with the ranges %v", ip, actual, banned)
			}
		}
	}
}

// newRangeBans returns a Set with count ranges of lengthCount distinct prefix lengths.
func newRangeBans(tb testing.TB, count, lengthCount int) *Set {
	s := NewInMemory(time.Now)
	for i := range count {
		addr := netip.AddrFrom4([4]byte{byte(20 + i>>16), byte(i >> 8), byte(i), 0})
		requireNoError(tb, s.Put(tb.Context(), Rule{ID: ID{Ban, keyfuncs.PrefixKey(netip.PrefixFrom(addr, 24+i%lengthCount)), ""}}, 0))
	}
	return s
}

func TestFind_DoesNotAllocate(t *testing.T) {
	racetest.SkipIfRacing(t)
	s, ip := newRangeBans(t, 100, 4), netip.MustParseAddr("20.0.1.1")
	query := Query{"api", keyfuncs.JoinKeys(keyfuncs.UserKey("x"), keyfuncs.IPKey(ip)), ip}
	if allocations := testing.AllocsPerRun(100, func() { s.Find(query) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkFindInRanges(b *testing.B) {
	for _, size := range []struct{ ranges, lengths int }{{1, 1}, {100_000, 1}, {100_000, 8}} {
		b.Run(fmt.Sprintf("ranges=%d/lengths=%d", size.ranges, size.lengths), func(b *testing.B) {
			s, random := newRangeBans(b, size.ranges, size.lengths), rand.New(rand.NewPCG(3, 3))
			for key := keyfuncs.UserKey("x"); b.Loop(); {
				s.Find(Query{"api", key, getRandomIP(random)})
			}
		})
	}
}
