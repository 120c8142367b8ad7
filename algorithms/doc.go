// Package algorithms defines how much a client may do. These functions return a [Limit]:
//
//   - [TokenBucket] refills continuously and allows a burst. It is the usual choice.
//   - [FixedWindow] is the cheapest, and allows twice the limit across a window boundary.
//   - [SlidingWindow] smooths that boundary with two counters.
//   - [SlidingLog] is exact in every interval, and stores one entry per request. Use it for logins.
//   - [LeakyBucket] queues requests and releases them at a constant rate.
//   - [Daily] and [Monthly] are calendar quotas.
//   - [InFlight] limits concurrent requests.
//
// A limit's n ranges from 0 to 10^12, and its window is whole milliseconds up to 366 days.
// The constructors return no error: [Limit.Validate] reports an invalid argument, and so does the
// policy that holds the limit.
package algorithms
