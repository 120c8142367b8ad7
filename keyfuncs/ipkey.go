package keyfuncs

import (
	"fmt"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/keyspec"
)

const (
	ipv6SubscriberBits = 64 // one subscriber controls at least a /64
	embeddedIPv4Bits   = 96 // the prefix length of IPv4-mapped and NAT64 addresses
	unknownIP          = "unknown"
)

// IP keys a request by the client's IP address; see [IPKey]. It is as hard to
// forge as Options.ClientIP makes it.
func IP() Func {
	spec := keyspec.Spec{Kind: keyspec.IP, Label: "ip", IPv4Bits: 32, IPv6Bits: ipv6SubscriberBits}
	return attachSpec(spec, func(r *http.Request, client netip.Addr) (Key, error) {
		return newIPKey(client, r.RemoteAddr), nil
	})
}

// IPPrefix keys a request by the network that contains the client's IP address;
// see [PrefixKey]. IPPrefix(32, 48) counts each IPv4 address and each IPv6 /48,
// which is what one subscriber can control. It panics unless ipv4Bits is 1 to 32
// and ipv6Bits is 1 to 128.
func IPPrefix(ipv4Bits, ipv6Bits int) Func {
	if ipv4Bits < 1 || ipv4Bits > 32 {
		panic(fmt.Sprintf("keyfuncs.IPPrefix: ipv4Bits is %d, expected 1 to 32", ipv4Bits))
	}
	if ipv6Bits < 1 || ipv6Bits > 128 {
		panic(fmt.Sprintf("keyfuncs.IPPrefix: ipv6Bits is %d, expected 1 to 128", ipv6Bits))
	}
	spec := keyspec.Spec{Kind: keyspec.IPPrefix, Label: fmt.Sprintf("ip-prefix:%d/%d", ipv4Bits, ipv6Bits), IPv4Bits: ipv4Bits, IPv6Bits: ipv6Bits}
	return attachSpec(spec, func(_ *http.Request, client netip.Addr) (Key, error) {
		switch client = clientip.Identity(client); {
		case client.Is4():
			return PrefixKey(netip.PrefixFrom(client, ipv4Bits)), nil
		case client.Is6():
			return PrefixKey(netip.PrefixFrom(client, ipv6Bits)), nil
		}
		return IPKey(client), nil
	})
}

// IPKey returns the key of an IP address. IPv6 addresses are grouped by /64. An
// IPv4-mapped address, or one in the NAT64 prefix 64:ff9b::/96, equals its IPv4
// form. The invalid address, which a client on a Unix socket has, has a key of
// its own.
func IPKey(addr netip.Addr) Key { return newIPKey(addr, "") }

// newIPKey saves an allocation if remoteAddr starts with the text of addr.
func newIPKey(addr netip.Addr, remoteAddr string) Key {
	if !addr.IsValid() {
		return Key{kind: kindIP, id: unknownIP}
	}
	if addr = clientip.Identity(addr); addr.Is6() {
		addr = netip.PrefixFrom(addr, ipv6SubscriberBits).Masked().Addr()
	}
	text := addr.AppendTo(make([]byte, 0, 32))
	if len(remoteAddr) >= len(text) && remoteAddr[:len(text)] == string(text) {
		return Key{kind: kindIP, id: remoteAddr[:len(text)]}
	}
	return Key{kind: kindIP, id: string(text)}
}

// PrefixKey returns the key of a CIDR range. As the key of a ban or an override
// it covers every IP address in the range. An IPv4 /32 and an IPv6 /64 equal the
// [IPKey] of their address. An invalid prefix gives the zero Key.
func PrefixKey(prefix netip.Prefix) Key {
	if !prefix.IsValid() {
		return Key{}
	}
	prefix = prefix.Masked()
	if addr := clientip.Identity(prefix.Addr()); addr != prefix.Addr() && prefix.Bits() >= embeddedIPv4Bits {
		prefix = netip.PrefixFrom(addr, prefix.Bits()-embeddedIPv4Bits)
	}
	if prefix.Bits() == getIPKeyBits(prefix.Addr()) {
		return Key{kind: kindIP, id: prefix.Addr().String()}
	}
	return Key{kind: kindPrefix, id: prefix.String()}
}

// Prefix returns the range of an [IPKey], which is a /32 or a /64, or of a
// [PrefixKey]. It reports false for any other key, including a join.
func (k Key) Prefix() (netip.Prefix, bool) {
	var prefix netip.Prefix
	switch {
	case k.rest != "":
	case k.kind == kindPrefix:
		prefix, _ = netip.ParsePrefix(k.id)
	case k.kind == kindIP && k.id != unknownIP:
		addr, _ := netip.ParseAddr(k.id)
		prefix = netip.PrefixFrom(addr, getIPKeyBits(addr))
	}
	return prefix, prefix.IsValid()
}

func getIPKeyBits(addr netip.Addr) int { return min(addr.BitLen(), ipv6SubscriberBits) }
