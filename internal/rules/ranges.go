package rules

import (
	"net/netip"
	"slices"
)

// A rangeIndex finds the bans and overrides whose key is an IP address or a CIDR range.
//
// Ranges are grouped by depth, the index of the address byte in which their prefix ends. A lookup
// is one map access per depth in use, at most 4 for IPv4, however many ranges there are.
type rangeIndex struct {
	byPrefix     map[netip.Prefix][]*Rule
	groups       map[groupKey]groupBitmap
	countByDepth [2][16]int // the first index is groupKey.family
}

// A groupKey identifies the ranges of one depth that share the address bytes before it.
type groupKey struct {
	family, depth uint8
	leadingBytes  [16]byte
}

// A groupBitmap has one bit for each of the 511 prefixes of a byte, in the order of a binary heap.
type groupBitmap [8]uint64

// locate returns the group of prefix and the index of its bit. prefix need not be masked.
func locate(prefix netip.Prefix) (key groupKey, bit int) {
	if addr := prefix.Addr(); addr.Is4() {
		*(*[4]byte)(key.leadingBytes[:]) = addr.As4()
	} else {
		key.family, key.leadingBytes = 1, addr.As16()
	}
	depth := max(prefix.Bits()-1, 0) / 8
	bit = (256 + int(key.leadingBytes[depth])) >> (8*depth + 8 - prefix.Bits())
	key.depth = uint8(depth)
	clear(key.leadingBytes[depth:])
	return key, bit
}

func (x *rangeIndex) isEmpty() bool { return len(x.byPrefix) == 0 }

// update adds rule if delta is 1 and removes it if delta is -1. It ignores a rule that has no range.
func (x *rangeIndex) update(rule *Rule, delta int) {
	prefix, isRange := rule.Key.Prefix()
	if !isRange || rule.Kind == AutoBanRecord {
		return
	}
	if x.byPrefix == nil {
		x.byPrefix, x.groups = map[netip.Prefix][]*Rule{}, map[groupKey]groupBitmap{}
	}
	key, bit := locate(prefix)
	x.countByDepth[key.family][key.depth] += delta
	bitmap := x.groups[key]
	switch rules := x.byPrefix[prefix]; {
	case delta > 0:
		x.byPrefix[prefix] = append(rules, rule)
		bitmap[bit/64] |= 1 << (bit % 64)
	case len(rules) > 1:
		x.byPrefix[prefix] = slices.DeleteFunc(rules, func(r *Rule) bool { return r == rule })
	default:
		delete(x.byPrefix, prefix)
		bitmap[bit/64] &^= 1 << (bit % 64)
	}
	if bitmap == (groupBitmap{}) {
		delete(x.groups, key)
	} else {
		x.groups[key] = bitmap
	}
}

// visitCovering calls visit with the rules of each range that contains prefix, narrowest first.
func (x *rangeIndex) visitCovering(prefix netip.Prefix, visit func([]*Rule)) {
	addr := prefix.Addr()
	for length := prefix.Bits(); length >= 0; {
		key, bit := locate(netip.PrefixFrom(addr, length))
		var bitmap groupBitmap
		if x.countByDepth[key.family][key.depth] > 0 {
			bitmap = x.groups[key]
		}
		// Bit 1 is the empty prefix of the byte, which belongs to the previous depth unless it is /0.
		for ; bit > 1 || length == 0; bit, length = bit/2, length-1 {
			if bitmap[bit/64]&(1<<(bit%64)) != 0 {
				visit(x.byPrefix[netip.PrefixFrom(addr, length).Masked()])
			}
		}
	}
}
