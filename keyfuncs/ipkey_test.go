package keyfuncs_test

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

func parsePrefixKey(text string) keyfuncs.Key { return keyfuncs.PrefixKey(netip.MustParsePrefix(text)) }

func TestIPKey_EmbeddedIPv4(t *testing.T) {
	for text, expected := range map[string]string{
		"64:ff9b::203.0.113.7":    "ip:203.0.113.7",
		"64:ff9b::198.51.100.9":   "ip:198.51.100.9",
		"64:ff9b::1:203.0.113.7":  "ip:64:ff9b::/64",
		"64:ff9b:1::203.0.113.7":  "ip:64:ff9b:1::/64",
		"2001:db8::203.0.113.7":   "ip:2001:db8::/64",
		"2002:cb00:7107::1":       "ip:2002:cb00:7107::/64", // 6to4
		"::203.0.113.7":           "ip:::/64",
		"2001:db8::5efe:10.0.0.1": "ip:2001:db8::/64", // ISATAP
	} {
		if actual := parseIPKey(text); actual.String() != expected {
			t.Errorf("%s: actual %s, expected %s", text, actual, expected)
		}
		assertRoundTrip(t, parseIPKey(text))
	}
}

func TestPrefixKey_Forms(t *testing.T) {
	for text, expected := range map[string][2]string{
		"10.1.2.3/8":               {"ip:10.0.0.0/8", "{p10.0.0.0/8}"},
		"203.0.113.7/32":           {"ip:203.0.113.7", "{a203.0.113.7}"},
		"::ffff:203.0.113.7/120":   {"ip:203.0.113.0/24", "{p203.0.113.0/24}"},
		"64:ff9b::203.0.113.7/120": {"ip:203.0.113.0/24", "{p203.0.113.0/24}"},
		"2001:db8:1:2::/48":        {"ip:2001:db8:1::/48", "{p2001:db8:1::/48}"},
		"2001:db8:1:2::/64":        {"ip:2001:db8:1:2::/64", "{a2001:db8:1:2::}"},
		"2001:db8::1/128":          {"cidr:2001:db8::1/128", "{p2001:db8::1/128}"},
	} {
		key := parsePrefixKey(text)
		if actual := [2]string{key.String(), formatStored(key)}; actual != expected {
			t.Errorf("%s: actual %q, expected %q", text, actual, expected)
		}
		assertRoundTrip(t, key)
	}
	if !keyfuncs.PrefixKey(netip.Prefix{}).IsZero() {
		t.Error("an invalid prefix has a key")
	}
	for _, key := range []keyfuncs.Key{absent, user, keyfuncs.IPKey(netip.Addr{}), keyfuncs.JoinKeys(keyfuncs.IPKey(client), user)} {
		if prefix, ok := key.Prefix(); ok {
			t.Errorf("%s has the prefix %v", key, prefix)
		}
	}
}

func TestIPPrefix_PropertyKeyCoversClient(t *testing.T) {
	random, r := rand.New(rand.NewPCG(5, 6)), newRequest("/", "")
	for range 2000 {
		bytes := [16]byte{0x20}
		for i := 1; i < len(bytes); i++ {
			bytes[i] = byte(random.Uint32())
		}
		ipv4, ipv6 := netip.AddrFrom4([4]byte(bytes[12:])), netip.AddrFrom16(bytes)
		ipv4Bits, ipv6Bits := 1+random.IntN(32), 1+random.IntN(128)
		ipv4Range, ipv6Range := netip.PrefixFrom(ipv4, ipv4Bits).Masked(), netip.PrefixFrom(ipv6, ipv6Bits).Masked()
		for addr, expected := range map[netip.Addr]netip.Prefix{
			ipv4: ipv4Range, netip.AddrFrom16(ipv4.As16()): ipv4Range, netip.MustParseAddr("64:ff9b::" + ipv4.String()): ipv4Range, ipv6: ipv6Range,
		} {
			key, _ := keyfuncs.IPPrefix(ipv4Bits, ipv6Bits)(r, addr)
			if actual, _ := key.Prefix(); actual != expected || !key.Contains(keyfuncs.IPKey(addr)) {
				t.Fatalf("%v: actual %v, expected %v", addr, actual, expected)
			}
			assertRoundTrip(t, key)
		}
	}
	if key, _ := keyfuncs.IPPrefix(24, 48)(r, netip.Addr{}); key.String() != "ip:unknown" {
		t.Errorf("a client without an address has the key %s", key)
	}
}
