package main

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// BenchmarkOperator times an operator's work with 10 overrides and bans in Redis, 100,000 and 1,000,000.
// Each command connects again, as it does in a shell.
func BenchmarkOperator(b *testing.B) {
	for _, size := range []int{10, 100_000, 1_000_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			server := redistest.Start(b)
			l := ratelimit.New(server.Client(), &ratelimit.Options{Timeout: time.Minute})
			defer l.Close()
			storeRules(b, l, size)
			timeCommands(b, server.Addr)
			timeAPI(b, l)
		})
	}
}

const sampleFile = "../../config/testdata/sample.yaml"

func storeRules(b *testing.B, l *ratelimit.Limiter, size int) {
	const writers = 250
	var all sync.WaitGroup
	for first := range writers {
		all.Go(func() {
			for i := first; i < size/2; i += writers {
				if l.SetOverride(b.Context(), ratelimit.Override{Key: keyfuncs.UserKey(strconv.Itoa(i)), Tier: "pro"}) != nil ||
					l.Ban(b.Context(), ratelimit.Ban{Key: keyfuncs.UserKey(strconv.Itoa(-1 - i))}) != nil {
					b.Error("the rules could not be stored")
					return
				}
			}
		})
	}
	all.Wait()
}

func timeCommands(b *testing.B, addr string) {
	b.Setenv("RATELIMIT_REDIS_URL", "redis://"+addr)
	b.Setenv("RATELIMIT_CONFIG", sampleFile)
	for _, line := range []string{"lookup user:1", "reset user:1 --all-policies", "ban user:2 --force", "override set user:3 --tier pro --force", "list"} {
		args := strings.Fields(line)
		b.Run("command/"+args[0], func(b *testing.B) {
			for b.Loop() {
				var stderr strings.Builder
				if run(b.Context(), args, &streams{strings.NewReader(""), io.Discard, &stderr}) != 0 {
					b.Fatal(stderr.String())
				}
			}
		})
	}
}

func timeAPI(b *testing.B, l *ratelimit.Limiter) {
	file, err := config.Load(sampleFile, nil)
	if err != nil {
		b.Fatal(err)
	}
	api := admin.New(l, admin.Options{
		Authorize: func(*http.Request) (string, error) { return "benchmark", nil },
		Policies:  file.Policies, Logger: slog.New(slog.DiscardHandler),
	})
	defer api.Close()
	for _, line := range []string{"GET status", "GET bans", "POST lookup", "POST reset", "POST ban"} {
		method, endpoint, _ := strings.Cut(line, " ")
		b.Run("api/"+endpoint, func(b *testing.B) {
			for b.Loop() {
				r := httptest.NewRequest(method, "/api/"+endpoint, strings.NewReader(`{"client": "192.0.2.1", "policy": "`+file.Policies()[0].Name+`"}`))
				r.Header.Set("Content-Type", "application/json")
				w := httptest.NewRecorder()
				if api.ServeHTTP(w, r); w.Code != http.StatusOK {
					b.Fatal(w.Body)
				}
			}
		})
	}
}
