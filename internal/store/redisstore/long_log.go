package redisstore

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

const (
	maxLogReaders = 2
	// logPageSize is the number of entries that one LRANGE reads, which takes Redis well under a millisecond.
	logPageSize = 2000
)

// resolveRetryTimes completes the refusals that lie so deep in a weighted sliding log that the script
// returned only an upper bound of their retry time. It keeps that bound if maxWait does not suffice.
func (s *Store) resolveRetryTimes(ctx context.Context, request *Request, refs []batchRef, maxWait time.Duration) {
	var deadline time.Time
	for i := range request.Ops {
		ref, result := &refs[len(request.Adjustments)+i], &request.Results[i]
		if result.Allowed || result.Err != nil || ref.batch.items[ref.index].unresolvedExcess == 0 {
			continue
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(maxWait)
		}
		excess := ref.batch.items[ref.index].unresolvedExcess
		if admittedMicros, found := s.findAdmissionTime(ctx, ref, excess, deadline); found {
			result.State = request.Ops[i].Spec.WithAdmissionTime(result.State, excess, min(admittedMicros, result.State.TimeMicros))
		}
	}
}

// findAdmissionTime reads a log in pages, so that Redis serves other clients in between, and returns when
// its nth oldest unit was admitted. Entries that are removed meanwhile can only make the result later.
func (s *Store) findAdmissionTime(ctx context.Context, ref *batchRef, nth int64, deadline time.Time) (admittedMicros int64, found bool) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case s.logReaders <- struct{}{}:
	case <-ctx.Done():
		return 0, false
	}

	// The goroutine lets the caller return at the deadline, whatever the client's timeouts.
	times, key, client := make(chan int64, 1), ref.key, ref.node.getClient()
	s.spawn(func() {
		defer func() { <-s.logReaders }()
		defer close(times)
		var err error
		defer recoverHookPanic(&err)
		for start, hasMore := 1, true; hasMore && err == nil; start += logPageSize {
			page := redis.NewStringSliceCmd(ctx, "lrange", key, start, start+logPageSize-1)
			err = redisnode.ProcessInPipeline(ctx, client, page)
			for _, entry := range page.Val() {
				timeMicros, cost := parseLogEntry(entry)
				if nth -= cost; nth <= 0 && timeMicros > 0 {
					times <- timeMicros
					return
				}
			}
			hasMore = len(page.Val()) == logPageSize
		}
	})
	select {
	case admittedMicros, found = <-times:
	case <-ctx.Done():
	}
	return admittedMicros, found
}

// parseLogEntry reads "time", "time:cost" or "time:cost:leaseID". A damaged time is 0.
func parseLogEntry(entry string) (timeMicros, cost int64) {
	timeText, rest, _ := strings.Cut(entry, ":")
	costText, _, _ := strings.Cut(rest, ":")
	timeMicros, _ = strconv.ParseInt(timeText, 10, 64)
	cost, _ = strconv.ParseInt(costText, 10, 64)
	return timeMicros, max(cost, 1)
}
