package keytable

import (
	"bytes"
	"slices"
)

const minSlotCount = 16

// An index is a hash table with linear probing. With many clients, cache misses dominate a decision's
// time. A lookup here has one before the entry, where the built-in map has several.
type index[M any] struct {
	slots []slot[M] // a power of two, at most half in use
	count int
}

type slot[M any] struct {
	hash  uint64
	entry *Entry[M]
}

func newIndex[M any]() index[M] { return index[M]{slots: make([]slot[M], minSlotCount)} }

func (x *index[M]) find(hash uint64, key []byte) *Entry[M] {
	mask := uint64(len(x.slots) - 1)
	for i := hash & mask; x.slots[i].entry != nil; i = (i + 1) & mask {
		if s := x.slots[i]; s.hash == hash && bytes.Equal(s.entry.Key, key) {
			return s.entry
		}
	}
	return nil
}

func (x *index[M]) insert(hash uint64, entry *Entry[M]) {
	if 2*(x.count+1) > len(x.slots) {
		x.rebuild(x.slots, 2*len(x.slots))
	}
	mask := uint64(len(x.slots) - 1)
	i := hash & mask
	for x.slots[i].entry != nil {
		i = (i + 1) & mask
	}
	x.slots[i] = slot[M]{hash, entry}
	x.count++
}

func (x *index[M]) rebuild(slots []slot[M], slotCount int) {
	*x = index[M]{slots: make([]slot[M], slotCount)}
	for _, s := range slots {
		if s.entry != nil {
			x.insert(s.hash, s.entry)
		}
	}
}

func (x *index[M]) all(yield func(*Entry[M]) bool) {
	for _, s := range x.slots {
		if s.entry != nil && !yield(s.entry) {
			return
		}
	}
}

// deleteFunc also shrinks the table.
func (x *index[M]) deleteFunc(isDeleted func(*Entry[M]) bool) {
	remaining := slices.DeleteFunc(x.slots, func(s slot[M]) bool { return s.entry == nil || isDeleted(s.entry) })
	slotCount := minSlotCount
	for slotCount <= 2*len(remaining) {
		slotCount *= 2
	}
	x.rebuild(remaining, slotCount)
}
