package stats

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// ShardCount is the number of copies of each counter, which keep processors from contending for one cache line.
var ShardCount = min(runtime.GOMAXPROCS(0), 16)

var (
	nextShard atomic.Uint32
	// A sync.Pool returns to each processor the value that it last put in, so a processor keeps
	// its shard. The value is a byte, which converts to an interface without an allocation.
	shardPool = sync.Pool{New: func() any { return uint8(nextShard.Add(1) % uint32(ShardCount)) }}
)

// PickShard returns an index below ShardCount that other processors are unlikely to be using.
func PickShard() int {
	shard := shardPool.Get()
	shardPool.Put(shard)
	return int(shard.(uint8))
}
