// Package ratelimit is net/http middleware that holds rate limits across a fleet through Redis.
//
// Create one [Limiter] with [New], describe each limit as a [Policy], and wrap routes with
// [Limiter.Enforce]. It finds the client's key, decides, writes the X-RateLimit headers, and
// answers 429 with Retry-After. When Redis fails, each policy follows its [FailureMode].
// A framework with its own handler chain uses an [Enforcer].
//
// Outside HTTP, [Limiter.Allow] and [Limiter.Check] decide at once, [Limiter.Reserve] lets the
// cost be settled later, and [Limiter.Wait] blocks until the request is admitted.
//
// [Limiter.Inspect] and [Limiter.ListUsage] read counters. [Limiter.Reset], [Limiter.SetOverride]
// and [Limiter.Ban] change what applies to a client.
//
// The limits are in package algorithms, and the functions that identify clients in package keyfuncs.
// Behind a proxy, set [Options.ClientIP]. The optional packages are config for a policy file, admin
// for the admin page, and metrics and otelratelimit for Prometheus and OpenTelemetry.
package ratelimit
