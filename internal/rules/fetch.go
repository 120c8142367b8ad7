package rules

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// This file reads individual rules from Redis, without loading the others unless that is cheaper.

// maxFetchedIDs is the number of candidates that take about as long to read as a large hash takes to load.
const maxFetchedIDs = 50_000

// A Fetcher matches the queries of one operation against rules that are no older than its start.
//
// A query for an IP address has hundreds of candidates. After maxFetchedIDs of them, the Fetcher
// therefore refreshes the Set's cache, and uses that for all further queries.
type Fetcher struct {
	set          *Set
	fetchedCount int
	isRefreshed  bool
}

// NewFetcher returns a Fetcher for one goroutine.
func (s *Set) NewFetcher() *Fetcher { return &Fetcher{set: s} }

// Fetch returns the Match of each of queries.
func (f *Fetcher) Fetch(ctx context.Context, queries []Query) ([]Match, error) {
	c, err := f.getCache(ctx, queries)
	if err != nil {
		return nil, err
	}
	matches := make([]Match, len(queries))
	for i, query := range queries {
		matches[i] = c.find(query, f.set.nowMillis)
	}
	return matches, nil
}

func (f *Fetcher) getCache(ctx context.Context, queries []Query) (*cache, error) {
	if f.set.hash != nil && f.fetchedCount < maxFetchedIDs {
		ids := listCandidates(queries)
		f.fetchedCount += len(ids)
		return f.set.fetchCache(ctx, ids)
	}
	if !f.isRefreshed {
		if err := f.set.Refresh(ctx); err != nil {
			return nil, err
		}
		f.isRefreshed = true
	}
	return f.set.cache.Load(), nil
}

// Get returns the active rules among ids, in that order, from the current contents of Redis.
func (s *Set) Get(ctx context.Context, ids ...ID) ([]*Rule, error) {
	c, err := s.fetchCache(ctx, ids)
	if err != nil {
		return nil, err
	}
	var rules []*Rule
	for _, id := range ids {
		if rule := c.get(id); rule != nil && !rule.isExpired(s.nowMillis()) {
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// ListForKey returns the active rules of exactly this key, of all kinds and policies, from the
// current contents of Redis.
func (s *Set) ListForKey(ctx context.Context, key keyfuncs.Key) ([]*Rule, error) {
	c := s.cache.Load()
	if s.hash != nil {
		// A pending record that was written later would outlive the ban that the caller removes.
		if err := s.poller.records.flush(ctx); err != nil && !isErrorReply(err) {
			return nil, err
		}
		c = newCache()
		if err := s.hash.readKeyInto(ctx, c, key); err != nil {
			return nil, err
		}
	}
	rules := slices.DeleteFunc(c.getByKey(key), func(rule *Rule) bool { return rule.isExpired(s.nowMillis()) })
	slices.SortFunc(rules, compareFields)
	return rules, nil
}

// fetchCache returns a cache that is current for ids.
func (s *Set) fetchCache(ctx context.Context, ids []ID) (*cache, error) {
	if s.hash == nil {
		return s.cache.Load(), nil
	}
	if s.poller.ctx.Err() != nil {
		return nil, errClosed
	}
	c := newCache()
	return c, s.hash.readInto(ctx, s.hash.timeout, c, ids)
}

func listCandidates(queries []Query) (ids []ID) {
	for _, query := range queries {
		ids = appendCandidates(ids, query)
	}
	return ids
}

// readInto makes c agree with the hash for ids. timeout bounds each call to Redis.
func (h *hash) readInto(ctx context.Context, timeout time.Duration, c *cache, ids []ID) error {
	var fields []string
	idByField := make(map[string]ID, len(ids))
	for _, id := range ids {
		field := id.encodeField()
		if _, isDuplicate := idByField[field]; !isDuplicate {
			idByField[field], fields = id, append(fields, field)
		}
	}
	values, err := h.getFields(ctx, timeout, append(fields, sequenceField)...)
	if err != nil || strings.Join(values, "") == "" { // without the hash, a rule in c was lost and not removed
		return err
	}
	limits := decoder{}
	for i, field := range fields {
		c.set(idByField[field], limits.decodeRule(idByField[field], field, values[i]))
	}
	if c.timedCount.Load() > 0 {
		return h.syncClock(ctx, timeout)
	}
	return nil
}

// readKeyInto reads all rules of key into c. If the policy index is incomplete, Redis scans the hash.
func (h *hash) readKeyInto(ctx context.Context, c *cache, key keyfuncs.Key) error {
	policies, isComplete, err := h.readPolicyIndex(ctx)
	if err != nil {
		return err
	}
	if !isComplete {
		if err := h.scanInto(ctx, c, key.String()+"\t", nil); err != nil || c.timedCount.Load() == 0 {
			return err
		}
		return h.syncClock(ctx, h.timeout)
	}
	var ids []ID
	for _, policy := range append(policies, "") {
		for _, kind := range allKinds {
			ids = append(ids, ID{kind, key, policy})
		}
	}
	return h.readInto(ctx, h.timeout, c, ids)
}
