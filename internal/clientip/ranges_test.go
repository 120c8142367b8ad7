package clientip_test

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

func TestRangeSet_AgreesWithLinearSearch(t *testing.T) {
	addrs := rapid.Custom(func(t *rapid.T) netip.Addr {
		// Few distinct bytes make nested and adjacent ranges likely.
		length := rapid.SampledFrom([]int{4, 16}).Draw(t, "length")
		addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 128, 255}), length, length).Draw(t, "bytes"))
		return addr
	})
	prefixes := rapid.Custom(func(t *rapid.T) netip.Prefix {
		addr := addrs.Draw(t, "addr")
		return netip.PrefixFrom(addr, rapid.IntRange(0, addr.BitLen()).Draw(t, "bits")).Masked()
	})
	rapid.Check(t, func(t *rapid.T) {
		ranges := rapid.SliceOf(prefixes).Draw(t, "ranges")
		set := clientip.NewRangeSet(ranges)
		for _, addr := range append(rapid.SliceOfN(addrs, 20, 20).Draw(t, "addrs"), netip.Addr{}) {
			expected := slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
			if set.Contains(addr) != expected {
				t.Fatalf("Contains(%v) is %t", addr, !expected)
			}
		}
	})
}
