// Package clients tests the middleware with real client libraries, against two instances on a real Redis.
package clients
