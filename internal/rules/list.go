package rules

import (
	"context"
	"slices"
	"strings"
)

// ListOptions selects a page of rules.
type ListOptions struct {
	Kinds  []Kind
	Filter string // a case-insensitive substring of the key, the policy or the note; "" matches all
	Cursor string // the previous page's NextCursor; "" for the first page
	Size   int    // must be positive
}

// A Page is a part of the list of active rules, which is ordered by key and then by policy.
type Page struct {
	Rules      []*Rule
	NextCursor string // "" on the last page
	Total      int    // rules that match Kinds and Filter, on all pages
}

// List refreshes the cache and returns a page of it. With an error, the page is the last known state.
func (s *Set) List(ctx context.Context, options ListOptions) (Page, error) {
	err := s.Refresh(ctx)
	return s.listCached(options), err
}

func (s *Set) listCached(options ListOptions) (page Page) {
	now, filter := s.nowMillis(), strings.ToLower(options.Filter)
	for _, rule := range s.cache.Load().snapshot() {
		if !slices.Contains(options.Kinds, rule.Kind) || rule.isExpired(now) || !rule.containsText(filter) {
			continue
		}
		page.Total++
		if rule.field > options.Cursor && (page.NextCursor == "" || rule.field < page.NextCursor) {
			// Truncating as the page fills keeps the cost linear in the number of rules.
			if page.Rules = append(page.Rules, rule); len(page.Rules)/2 > options.Size {
				page.truncate(options.Size)
			}
		}
	}
	page.truncate(options.Size)
	return page
}

// truncate sorts the page and keeps its first size rules.
func (p *Page) truncate(size int) {
	slices.SortFunc(p.Rules, compareFields)
	if len(p.Rules) > size {
		p.Rules, p.NextCursor = p.Rules[:size], p.Rules[size-1].field
	}
}

func compareFields(a, b *Rule) int { return strings.Compare(a.field, b.field) }

func (r *Rule) containsText(lowercaseText string) bool {
	keyAndPolicy := r.field[:len(r.field)-len("\tb")]
	return lowercaseText == "" || strings.Contains(strings.ToLower(keyAndPolicy), lowercaseText) ||
		strings.Contains(strings.ToLower(r.Note), lowercaseText)
}
