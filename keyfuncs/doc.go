// Package keyfuncs extracts from a request the key that it is counted under.
//
// A [Func] returns the [Key] of a request. Choose one by who controls its value:
//
//   - [IP] and [IPPrefix]: a client cannot forge it, if Options.ClientIP matches
//     the deployment. See [Peer], [BehindProxies], [BehindProxyCount],
//     [FromHeader] and [FromContext].
//   - [User] and [ID]: the server's authentication sets it.
//   - [Route]: a client chooses only among the routes that exist.
//   - [Header], [Bearer], [Query], [JSONField], [JSONPointer] and [FormField]: a
//     client chooses it. It can send a new value with each request, or another
//     client's, so enforce a limit per IP address beside these.
//
// [Join] and [First] combine them. A request that lacks its key is counted by
// its IP address. Text from a client is stored only as a digest.
//
// Outside a request, as for Limiter.Check or a ban, build the same keys with
// [UserKey], [IPKey] and the other functions that end in Key, or with [ParseKey].
//
// Constructors panic on an invalid argument, such as an empty name, so that the
// error shows at start-up.
package keyfuncs
