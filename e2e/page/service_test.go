package page_test

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	byUser = keyfuncs.User(func(r *http.Request) string { return r.FormValue("user") })

	api = ratelimit.Policy{Name: "api", Key: byUser, Limit: algorithms.SlidingLog(3, time.Hour)}
	// plans gives the user "acme" the tier pro.
	plans = ratelimit.Policy{
		Name: "plans", Key: byUser, Limit: algorithms.SlidingLog(100, time.Hour),
		Tier: func(r *http.Request) (string, error) {
			return map[string]string{"acme": "pro"}[r.FormValue("user")], nil
		},
		Tiers: map[string]algorithms.Limit{"pro": algorithms.SlidingLog(1000, time.Hour)},
	}
	search = ratelimit.Policy{Name: "search", Key: keyfuncs.Join(byUser, keyfuncs.Route()), Limit: algorithms.SlidingLog(1, time.Hour), OnFailure: ratelimit.FailOpen}
	login  = ratelimit.Policy{
		Name: "login", Key: keyfuncs.Join(keyfuncs.IP(), keyfuncs.FormField("email")), Limit: algorithms.SlidingLog(1, time.Hour),
		Ban: algorithms.Escalation{After: 2, Within: time.Minute, For: time.Hour, Max: time.Hour}, OnFailure: ratelimit.FailClosed,
	}
)

// A service has its page at /ops/limits, and enforces each policy at /NAME.
type service struct {
	*httptest.Server
	t       *testing.T
	redis   *redistest.Server
	limiter *ratelimit.Limiter
}

type serviceOptions struct {
	admin.Options
	redis   *redistest.Server // nil starts one
	regions map[string]redis.UniversalClient
	timeout time.Duration
}

func startService(t *testing.T, opts serviceOptions) *service {
	t.Helper()
	s := &service{t: t, redis: opts.redis}
	if s.redis == nil {
		s.redis = redistest.Start(t)
	}
	logger := slog.New(slog.DiscardHandler)
	s.limiter = ratelimit.New(s.redis.Client(), &ratelimit.Options{Timeout: cmp.Or(opts.timeout, 5*time.Second), Regions: opts.regions, Logger: logger})
	if opts.Authorize == nil {
		opts.Authorize = admin.Loopback()
	}
	policies := []ratelimit.Policy{api, plans, search, login}
	opts.Logger, opts.Policies = logger, func() []ratelimit.Policy { return policies }
	page := admin.New(s.limiter, opts.Options)

	router := chi.NewRouter()
	for _, policy := range policies {
		router.With(s.limiter.Enforce(policy)).Post("/"+policy.Name, func(http.ResponseWriter, *http.Request) {})
	}
	router.Mount("/ops/limits", page)
	s.Server = httptest.NewServer(router)
	t.Cleanup(func() {
		s.Close()
		page.Close()
		s.limiter.Close()
	})
	return s
}

func (s *service) openPage() *browser {
	s.t.Helper()
	b := openBrowser(s.t, s.URL+"/ops/limits")
	b.waitForText("#bans", "active")
	return b
}

// expectStatuses sends one request of user under policy for each expected status.
func (s *service) expectStatuses(policy ratelimit.Policy, user string, statuses ...int) {
	s.t.Helper()
	for i, expected := range statuses {
		response, err := http.PostForm(s.URL+"/"+policy.Name+"?user="+url.QueryEscape(user), url.Values{"email": {user + "@example.com"}})
		if err != nil {
			s.t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != expected {
			s.t.Fatalf("request %d of %s under %s got %d, expected %d", i+1, user, policy.Name, response.StatusCode, expected)
		}
	}
}

func (s *service) storeBan(user, note string) {
	s.t.Helper()
	if err := s.limiter.Ban(s.t.Context(), ratelimit.Ban{Key: keyfuncs.UserKey(user), Note: note}); err != nil {
		s.t.Fatal(err)
	}
}

func (s *service) chargePlan(user string, cost int) {
	s.t.Helper()
	if d, err := s.limiter.Check(s.t.Context(), ratelimit.Claim{Policy: plans, Key: keyfuncs.UserKey(user), Tier: "pro", Cost: cost}); !d.Allowed {
		s.t.Fatalf("refused: %+v, %v", d, err)
	}
}
