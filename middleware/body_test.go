package middleware_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A countingReader adds the bytes that it reads to byteCount.
type countingReader struct {
	reader    io.Reader
	byteCount *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	r.byteCount.Add(int64(n))
	return n, err
}

func TestBody_IsNotReadForRefusedIP(t *testing.T) {
	largeBody := `{"email":"a@example.com","padding":"` + strings.Repeat("x", 1<<20-100) + `"}`
	perAccount := rltest.NewMinutePolicy("login", 5, keyfuncs.Join(keyfuncs.IP(), keyfuncs.JSONField("email")))
	perAccount.OnFailure = ratelimit.FailClosed
	perIP := ratelimit.Policy{Name: "login-address", Limit: algorithms.SlidingLog(1, time.Hour)}
	escalating := perIP
	escalating.Ban = algorithms.Escalation{After: 1, Within: time.Minute, For: time.Hour}

	for name, tc := range map[string]struct {
		ipPolicy ratelimit.Policy
		ban      ratelimit.Ban // if zero, the IP exceeds ipPolicy instead
	}{
		"IP ban":                   {perIP, ratelimit.Ban{Key: rltest.PeerKey}},
		"range ban":                {perIP, ratelimit.Ban{Key: keyfuncs.PrefixKey(netip.MustParsePrefix("192.0.2.0/24"))}},
		"ban from the body policy": {perIP, ratelimit.Ban{Policy: "login", Key: rltest.PeerKey}},
		"automatic ban":            {ipPolicy: escalating},
		"cached refusal":           {ipPolicy: perIP},
	} {
		t.Run(name, func(t *testing.T) {
			rltest.ForEachBackend(t, []rltest.Backend{rltest.Memory, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
				rl := fixture.NewLimiter(nil)
				login := rl.Enforce(perAccount, tc.ipPolicy)(rltest.RespondWith(200))
				if tc.ban.Key.IsZero() {
					rltest.PostBody(`{"email":"a@example.com"}`).ExpectStatuses(t, login, 200, 429)
				} else if err := rl.Ban(t.Context(), tc.ban); err != nil {
					t.Fatal(err)
				}

				var byteCount atomic.Int64
				rltest.RunConcurrently(2*64, func(i int) bool {
					if i%2 == 0 {
						other := rltest.GetFromPeer("198.51.100." + strconv.Itoa(i) + ":1")
						other.Method, other.Body = http.MethodPost, `{"email":"b@example.com"}`
						other.ExpectStatuses(t, login, 200)
						return true
					}
					w := httptest.NewRecorder()
					login.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", countingReader{strings.NewReader(largeBody), &byteCount}))
					rltest.ExpectResponse(t, w, 429)
					return true
				})
				if byteCount.Load() != 0 {
					t.Errorf("%d bytes of the refused bodies were read", byteCount.Load())
				}
			})
		})
	}
}
