package rules

import (
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Query describes one claim of a request.
type Query struct {
	Policy   string
	Key      keyfuncs.Key
	ClientIP netip.Addr // invalid outside an HTTP request
}

// A Match holds the active rules that apply to a Query.
type Match struct {
	Override, Ban *Rule // nil if there is none
	// AutoBanEndMillis is the end of the listed automatic ban of exactly this policy and key, or 0.
	AutoBanEndMillis int64
}

// find returns the longest ban and the most specific override. An override that names the policy
// precedes one for all policies; then the order is the whole key, its parts, the ranges around its
// parts, and the ranges around the client IP. A narrower range precedes a wider one.
func (c *cache) find(query Query, nowMillis func() int64) Match {
	m := matcher{query: query, nowMillis: nowMillis}
	c.mu.RLock()
	defer c.mu.RUnlock()
	m.addRules(c.byKey[query.Key], fromKey)
	for part := range query.Key.Parts() {
		if part != query.Key {
			m.addRules(c.byKey[part], fromKey)
		}
	}
	if c.ranges.isEmpty() {
		return m.Match
	}
	for prefix, from := range query.listPrefixes {
		c.ranges.visitCovering(prefix, func(rules []*Rule) { m.addRules(rules, from) })
	}
	return m.Match
}

// listPrefixes yields the IP addresses and ranges among the key's parts, and then the client IP.
func (q *Query) listPrefixes(yield func(netip.Prefix, origin) bool) {
	for part := range q.Key.Parts() {
		if prefix, found := part.Prefix(); found && !yield(prefix, fromKey) {
			return
		}
	}
	if ip := clientip.Identity(q.ClientIP); ip.IsValid() {
		yield(netip.PrefixFrom(ip, ip.BitLen()), fromClientIP)
	}
}

// appendCandidates appends the ID of every rule that find could return for query.
func appendCandidates(ids []ID, query Query) []ID {
	keys := []keyfuncs.Key{query.Key}
	for part := range query.Key.Parts() {
		if part != query.Key {
			keys = append(keys, part)
		}
	}
	for prefix := range query.listPrefixes {
		for length := range prefix.Bits() + 1 {
			keys = append(keys, keyfuncs.PrefixKey(netip.PrefixFrom(prefix.Addr(), length)))
		}
	}
	for _, key := range keys {
		for _, policy := range [...]string{query.Policy, ""} {
			ids = append(ids, ID{Ban, key, policy}, ID{Override, key, policy})
		}
	}
	return append(ids, ID{AutoBanRecord, query.Key, query.Policy})
}

// An origin is the field of a Query through which a rule was found.
type origin bool

const (
	fromKey      origin = false
	fromClientIP origin = true
)

// A matcher accumulates a Match from rules that are added in order of precedence.
type matcher struct {
	Match
	query     Query
	nowMillis func() int64 // called only for a rule with an end
}

func (m *matcher) addRules(rules []*Rule, from origin) {
	for _, rule := range rules {
		if rule.Policy != "" && rule.Policy != m.query.Policy || rule.EndMillis != 0 && rule.isExpired(m.nowMillis()) {
			continue
		}
		switch rule.Kind {
		case Ban:
			if m.Ban == nil || m.Ban.EndMillis != 0 && (rule.EndMillis == 0 || rule.EndMillis > m.Ban.EndMillis) {
				m.Ban = rule
			}
		case Override:
			// An override of an IP for all policies would also replace the quotas of every user behind it.
			if rule.Policy == "" && from == fromClientIP {
				continue
			}
			if m.Override == nil || m.Override.Policy == "" && rule.Policy != "" {
				m.Override = rule
			}
		case AutoBanRecord:
			if rule.Key == m.query.Key {
				m.AutoBanEndMillis = rule.EndMillis
			}
		}
	}
}
