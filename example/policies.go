package main

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// public has the default key, the client's IP address.
var public = ratelimit.Policy{
	Name:  "public",
	Limit: algorithms.FixedWindow(100, 15*time.Minute),
}

var plans = ratelimit.Policy{
	Name:  "api",
	Key:   keyfuncs.User(getUserID),               // anonymous callers are counted by IP address
	Limit: algorithms.TokenBucket(100, time.Hour), // the free plan, and any plan not listed
	Tier:  getPlan,
	Tiers: map[string]algorithms.Limit{
		"pro":        algorithms.TokenBucket(1_000, time.Hour),
		"enterprise": algorithms.TokenBucket(10_000, time.Hour),
	},
	LimitFunc: getContractLimit, // takes precedence over the plan
	WarnAt:    0.8,
}

// keyByEmail also reads forms, so that a handler that accepts both encodings counts one account once.
var keyByEmail = keyfuncs.First(keyfuncs.JSONField("email"), keyfuncs.FormField("email"))

// The login policies count only failures, and refuse every attempt while Redis is down.
var (
	// login stops one IP from guessing one account's password.
	login = ratelimit.Policy{
		Name:      "login",
		Key:       keyfuncs.Join(keyfuncs.IP(), keyByEmail),
		Limit:     algorithms.SlidingLog(5, 5*time.Minute),
		RefundIf:  succeeded,
		OnFailure: ratelimit.FailClosed,
	}
	// loginsPerIP stops one IP from trying many accounts, and bans it if it persists.
	loginsPerIP = ratelimit.Policy{
		Name:      "login-address",
		Key:       keyfuncs.IP(),
		Limit:     algorithms.SlidingLog(30, 15*time.Minute),
		Ban:       algorithms.Escalation{After: 10, Within: time.Minute, For: time.Hour, Max: 24 * time.Hour},
		RefundIf:  succeeded,
		OnFailure: ratelimit.FailClosed,
	}
	// loginsPerNetwork stops one IPv6 subscriber from using each /64 of a /48 as another IP.
	loginsPerNetwork = ratelimit.Policy{
		Name:      "login-network",
		Key:       keyfuncs.IPPrefix(32, 48),
		Limit:     algorithms.SlidingLog(100, 15*time.Minute),
		RefundIf:  succeeded,
		OnFailure: ratelimit.FailClosed,
	}
	// loginsPerAccount stops many IPs from guessing one account's password.
	// It has no ban, since anyone could then ban the account's owner.
	loginsPerAccount = ratelimit.Policy{
		Name:      "login-account",
		Key:       keyByEmail,
		Limit:     algorithms.SlidingLog(50, time.Hour),
		RefundIf:  succeeded,
		OnFailure: ratelimit.FailClosed,
	}
)

func succeeded(status int) bool { return status < http.StatusBadRequest }

// searches are cheap, so they are not limited while Redis is down.
var searches = ratelimit.Policy{
	Name:      "search",
	Key:       keyfuncs.Join(keyfuncs.User(getUserID), keyfuncs.Route()),
	Limit:     algorithms.SlidingWindow(30, time.Minute),
	OnFailure: ratelimit.FailOpen,
}

var textMessages = ratelimit.Policy{
	Name:  "sms",
	Key:   keyfuncs.User(getUserID),
	Limit: algorithms.SlidingLog(3, time.Minute),
}

// exports are charged one unit in advance, and the handler settles the real cost.
var exports = ratelimit.Policy{
	Name:  "export",
	Key:   keyfuncs.User(getUserID),
	Limit: algorithms.TokenBucket(10, time.Hour),
}

// acmeExports is the kind of exception that an operator makes at run time, with no deploy.
var acmeExports = ratelimit.Override{
	Policy: exports.Name,
	Key:    keyfuncs.UserKey("acme"),
	Limit:  algorithms.TokenBucket(100, time.Hour),
	Note:   "nightly backup",
}

// webhooks are queued, so that the receiver gets a burst at a constant rate.
var webhooks = ratelimit.Policy{
	Name:  "webhook",
	Key:   keyfuncs.User(getUserID),
	Limit: algorithms.LeakyBucket(5, time.Second).WithQueue(10),
}
