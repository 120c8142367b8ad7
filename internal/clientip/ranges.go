package clientip

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
)

// A RangeSet finds an IP address among CIDR ranges by binary search, since a cloud provider
// publishes thousands. The zero RangeSet is empty.
type RangeSet struct {
	ranges []netip.Prefix // sorted and disjoint
}

// NewRangeSet returns the union of ranges, which must be masked.
func NewRangeSet(ranges []netip.Prefix) (set RangeSet) {
	for _, prefix := range slices.SortedFunc(slices.Values(ranges), netip.Prefix.Compare) {
		if !set.Contains(prefix.Addr()) { // a range sorts after those that contain it
			set.ranges = append(set.ranges, prefix)
		}
	}
	return set
}

// Contains reports whether one of the ranges contains addr.
func (s RangeSet) Contains(addr netip.Addr) bool {
	index, isFirstAddr := slices.BinarySearchFunc(s.ranges, addr, func(prefix netip.Prefix, addr netip.Addr) int { return prefix.Addr().Compare(addr) })
	return isFirstAddr || index > 0 && s.ranges[index-1].Contains(addr)
}

// A PeerSet is a set of the remote ends of connections.
type PeerSet struct {
	Ranges        RangeSet
	HasUnixSocket bool // every peer that connects over a Unix socket
}

// Contains reports whether peer, which is [Peer] of r, is in the set.
func (s *PeerSet) Contains(r *http.Request, peer netip.Addr) bool {
	if peer.IsValid() {
		return s.Ranges.Contains(peer)
	}
	_, isUnixSocket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return s.HasUnixSocket && isUnixSocket
}
