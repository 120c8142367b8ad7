package replay

import (
	"crypto/sha256"
	"hash/maphash"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A clientID identifies a key without a pointer, so that comparing it causes no further cache miss.
type clientID struct {
	hash uint64
	text [sha256.Size]byte // the key's stored form or, if that is too long, its digest
}

var clientSeed = maphash.MakeSeed()

// setKey requires id to be zero.
func (id *clientID) setKey(key keyfuncs.Key) {
	stored := key.AppendStored(id.text[:0])
	if id.hash = maphash.Bytes(clientSeed, stored); len(stored) > len(id.text) {
		id.text = sha256.Sum256(stored)
	}
}

// A clientTable is a hash table with linear probing. Unlike a map, it lets the slots of a whole batch
// be loaded ahead of the lookups.
type clientTable struct {
	slots []clientSlot // the length is a power of two
	count int
}

type clientSlot struct {
	hash   uint64
	client *clientStats // nil if the slot is free
}

func newClientTable() clientTable { return clientTable{slots: make([]clientSlot, 8)} }

func (t *clientTable) getSlot(position uint64) *clientSlot {
	return &t.slots[position&uint64(len(t.slots)-1)]
}

// findClient creates the statistics of a new id.
func (t *clientTable) findClient(id *clientID) *clientStats {
	for position := id.hash; ; position++ {
		switch slot := t.getSlot(position); {
		case slot.client == nil:
			return t.addClient(id)
		case slot.hash == id.hash && slot.client.idText == id.text:
			return slot.client
		}
	}
}

func (t *clientTable) addClient(id *clientID) *clientStats {
	if t.count++; 4*t.count > 3*len(t.slots) {
		previous := t.slots
		t.slots = make([]clientSlot, 2*len(previous))
		for _, slot := range previous {
			if slot.client != nil {
				t.insertSlot(slot)
			}
		}
	}
	client := &clientStats{idText: id.text}
	t.insertSlot(clientSlot{id.hash, client})
	return client
}

func (t *clientTable) insertSlot(slot clientSlot) {
	position := slot.hash
	for t.getSlot(position).client != nil {
		position++
	}
	*t.getSlot(position) = slot
}

// all is an [iter.Seq] of the clients, in no particular order.
func (t *clientTable) all(yield func(*clientStats) bool) {
	for _, slot := range t.slots {
		if slot.client != nil && !yield(slot.client) {
			return
		}
	}
}
