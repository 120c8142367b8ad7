package replay

import (
	"math/big"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
)

// maxCachedLimit covers nearly every client.
const maxCachedLimit = 1 << 12

// A limitScaler derives, from a base limit, the one with any other number of units per window. An explicit burst
// or queue keeps its proportion to that number. A larger limit admits whatever a smaller one admits in full.
type limitScaler struct {
	base  counter.Spec
	cache map[int64]counter.Spec
}

func newLimitScaler(base algorithms.Limit) *limitScaler {
	return &limitScaler{counter.Spec(base), map[int64]counter.Spec{}}
}

func (s *limitScaler) scaleTo(limit int64) counter.Spec {
	spec, found := s.cache[limit]
	if !found {
		if spec = s.base.WithLimit(limit, s.computeCapacity(limit)); limit < maxCachedLimit {
			s.cache[limit] = spec
		}
	}
	return spec
}

func (s *limitScaler) computeCapacity(limit int64) int64 {
	if s.base.Capacity() == 0 || s.base.Capacity() == s.getDefaultCapacity(s.base.Rate()) {
		return s.getDefaultCapacity(limit)
	}
	// capacity × limit / base limit, rounded up. The product can exceed 64 bits.
	scaled, divisor := big.NewInt(s.base.Capacity()), s.base.Rate()
	scaled.Mul(scaled, big.NewInt(limit)).Add(scaled, big.NewInt(divisor-1)).Quo(scaled, big.NewInt(divisor))
	if !scaled.IsInt64() {
		return counter.MaxUnits
	}
	return min(scaled.Int64(), counter.MaxUnits)
}

func (s *limitScaler) getDefaultCapacity(limit int64) int64 {
	if s.base.Kind().Queues {
		return counter.Spec(algorithms.LeakyBucket(int(limit), s.base.Window())).Capacity()
	}
	return limit
}
