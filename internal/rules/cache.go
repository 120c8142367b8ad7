package rules

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A cache holds rules in memory, by key. It is safe for concurrent use.
type cache struct {
	ruleCount   atomic.Int64
	recordCount atomic.Int64 // rules of kind AutoBanRecord
	timedCount  atomic.Int64 // rules with an end

	mu            sync.RWMutex
	byKey         map[keyfuncs.Key][]*Rule
	ranges        rangeIndex
	countByPolicy map[string]int
}

func newCache() *cache {
	return &cache{byKey: map[keyfuncs.Key][]*Rule{}, countByPolicy: map[string]int{}}
}

// set stores rule under id. A nil rule deletes the entry.
func (c *cache) set(id ID, rule *Rule) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setLocked(id, rule)
}

func (c *cache) setLocked(id ID, rule *Rule) {
	if rule != nil {
		c.updateIndexes(rule, 1) // first, so that a replacement never makes ruleCount 0
	}
	rules := c.byKey[id.Key]
	if i := slices.IndexFunc(rules, func(r *Rule) bool { return r.ID == id }); i >= 0 {
		c.updateIndexes(rules[i], -1)
		rules = slices.Delete(rules, i, i+1)
	}
	if rule != nil {
		rules = append(rules, rule)
	}
	if len(rules) == 0 {
		delete(c.byKey, id.Key)
	} else {
		c.byKey[id.Key] = rules
	}
}

// updateIndexes accounts for a rule that is added (delta 1) or deleted (delta -1).
func (c *cache) updateIndexes(rule *Rule, delta int) {
	c.ranges.update(rule, delta)
	c.ruleCount.Add(int64(delta))
	if rule.Kind == AutoBanRecord {
		c.recordCount.Add(int64(delta))
	}
	if rule.EndMillis != 0 {
		c.timedCount.Add(int64(delta))
	}
	if c.countByPolicy[rule.Policy] += delta; c.countByPolicy[rule.Policy] == 0 {
		delete(c.countByPolicy, rule.Policy)
	}
}

func (c *cache) get(id ID) *Rule {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, rule := range c.byKey[id.Key] {
		if rule.ID == id {
			return rule
		}
	}
	return nil
}

func (c *cache) getByKey(key keyfuncs.Key) []*Rule {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.byKey[key])
}

// snapshot returns all rules in no order. Callers filter the copy, so that the lock is held briefly.
func (c *cache) snapshot() []*Rule {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := make([]*Rule, 0, c.ruleCount.Load())
	for _, rules := range c.byKey {
		all = append(all, rules...)
	}
	return all
}

// listPolicies returns the sorted names of the policies that any rule names.
func (c *cache) listPolicies() (policies []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for policy := range c.countByPolicy {
		if policy != "" {
			policies = append(policies, policy)
		}
	}
	slices.Sort(policies)
	return policies
}

// deleteRules deletes each of rules unless it has been replaced. It releases the lock between rules.
func (c *cache) deleteRules(rules []*Rule) {
	for _, rule := range rules {
		c.mu.Lock()
		if slices.Contains(c.byKey[rule.Key], rule) {
			c.setLocked(rule.ID, nil)
		}
		c.mu.Unlock()
	}
}
