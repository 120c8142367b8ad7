package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// showDecision reads the request's own decision.
func showDecision(w http.ResponseWriter, r *http.Request) {
	d, _ := ratelimit.FromContext(r.Context())
	writeJSON(w, struct {
		Policy    string           `json:"policy"`
		Remaining int              `json:"remaining"`
		DecidedBy ratelimit.Source `json:"decidedBy"`
	}{d.Policy, d.Remaining, d.Source})
}

// newRateLimitHandler reports the caller's usage of each per-user policy, and consumes none of it.
func newRateLimitHandler(rl *ratelimit.Limiter) http.HandlerFunc {
	type usage struct {
		Limit     int   `json:"limit"`
		Used      int   `json:"used"`
		Remaining int   `json:"remaining"`
		Reset     int64 `json:"reset"` // Unix time
	}
	return func(w http.ResponseWriter, r *http.Request) {
		caller := getAccount(r)
		if caller.id == "" {
			http.Error(w, "send a bearer token", http.StatusUnauthorized)
			return
		}
		key := keyfuncs.UserKey(caller.id)
		contract, _ := getContractLimit(r)
		statuses, err := rl.InspectAll(r.Context(),
			ratelimit.Claim{Policy: plans, Key: key, Tier: caller.plan, Limit: contract},
			ratelimit.Claim{Policy: exports, Key: key},
			ratelimit.Claim{Policy: textMessages, Key: key},
		)
		if err != nil {
			http.Error(w, "usage is unavailable", http.StatusServiceUnavailable)
			return
		}
		usageByPolicy := map[string]usage{}
		for _, status := range statuses {
			resetTime := status.At.Add(status.ResetAfter + time.Second - 1) // rounded up
			usageByPolicy[status.Policy] = usage{status.Limit, status.Used, status.Remaining, resetTime.Unix()}
		}
		writeJSON(w, usageByPolicy)
	}
}

func newSearchHandler(titles ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		found := []string{}
		for _, title := range titles {
			if strings.Contains(title, r.URL.Query().Get("q")) {
				found = append(found, title)
			}
		}
		writeJSON(w, found)
	}
}

var rowCounts = map[string]int{"customers": 40, "orders": 3_500, "refunds": 0}

// exportTable costs one unit per thousand rows, rounded up, which is known only afterwards.
func exportTable(w http.ResponseWriter, r *http.Request) {
	table := r.PathValue("table")
	rows, exists := rowCounts[table]
	if exists {
		w.Header().Set("Content-Type", "text/csv")
		for id := range rows {
			_, _ = fmt.Fprintf(w, "%s,%d\n", table, id+1)
		}
	} else {
		http.NotFound(w, r)
	}
	if err := ratelimit.Settle(r.Context(), exports.Name, (rows+999)/1000); err != nil {
		slog.Error("settling an export", "error", err)
	}
}

// sendMessage replaces a call to an SMS gateway or a customer's server.
func sendMessage(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, map[string]string{"sentAt": time.Now().Format("15:04:05.000")})
}

func writeJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has disconnected
}
