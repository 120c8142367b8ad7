package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/algorithms"
)

type account struct {
	id, plan string
	// monthlyQuota, unless 0, is a contract that replaces the plan. It resets on billingDay.
	monthlyQuota, billingDay int
}

// accounts replaces a database, and is indexed by bearer token.
var accounts = map[string]account{
	"alice-token":  {id: "alice", plan: "free"},
	"bob-token":    {id: "bob", plan: "pro"},
	"carol-token":  {id: "carol", plan: "free"},
	"dave-token":   {id: "dave", plan: "pro"},
	"acme-token":   {id: "acme", plan: "enterprise"},
	"globex-token": {id: "globex", plan: "enterprise", monthlyQuota: 250_000, billingDay: 15},
}

type accountKey struct{}

// authenticate treats a caller without a known token as anonymous, so that guessing
// tokens is limited by IP address.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := accounts[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, caller)))
	})
}

func getAccount(r *http.Request) account {
	caller, _ := r.Context().Value(accountKey{}).(account)
	return caller
}

func getUserID(r *http.Request) string { return getAccount(r).id }

func getPlan(r *http.Request) (string, error) { return getAccount(r).plan, nil }

// getContractLimit returns the zero Limit for an account without a contract, whose plan then applies.
func getContractLimit(r *http.Request) (algorithms.Limit, error) {
	caller := getAccount(r)
	if caller.monthlyQuota == 0 {
		return algorithms.Limit{}, nil
	}
	return algorithms.Monthly(caller.monthlyQuota, "UTC").WithResetDay(caller.billingDay), nil
}

// signIn does not call the limiter: its status tells RefundIf whether the attempt counts.
func signIn(w http.ResponseWriter, r *http.Request) {
	var credentials struct{ Email, Password string }
	switch err := json.NewDecoder(r.Body).Decode(&credentials); {
	case err != nil:
		http.Error(w, "send JSON with an email and a password", http.StatusBadRequest)
	case credentials.Email != "alice@example.com" || credentials.Password != "wonderland":
		http.Error(w, "wrong email or password", http.StatusUnauthorized)
	default:
		writeJSON(w, map[string]string{"token": "alice-token"})
	}
}
