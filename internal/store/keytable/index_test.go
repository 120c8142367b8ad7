package keytable

import (
	"slices"
	"testing"
)

func TestIndex_EqualHashes(t *testing.T) {
	const hash, keys = 1, "abc"
	for deletedSet := range 1 << len(keys) {
		isDeleted := func(key byte) bool { return deletedSet>>(key-'a')&1 == 1 }
		x := newIndex[struct{}]()
		for _, key := range []byte(keys) {
			x.insert(hash, &Entry[struct{}]{Key: []byte{key}})
		}
		x.deleteFunc(func(entry *Entry[struct{}]) bool { return isDeleted(entry.Key[0]) })

		expectedCount := len(slices.DeleteFunc([]byte(keys), isDeleted))
		if yieldedCount := len(slices.Collect(x.all)); x.count != expectedCount || yieldedCount != expectedCount {
			t.Errorf("deleted set %03b: count = %d, %d yielded; expected %d", deletedSet, x.count, yieldedCount, expectedCount)
		}
		for _, key := range []byte(keys) {
			if entry := x.find(hash, []byte{key}); (entry == nil) != isDeleted(key) || entry != nil && entry.Key[0] != key {
				t.Errorf("deleted set %03b: find(%c) = %v", deletedSet, key, entry)
			}
		}
	}
}
