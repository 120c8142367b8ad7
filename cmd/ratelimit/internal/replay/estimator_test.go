package replay_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// limitFormatters format a limit of n units, scaled as the docs describe. The base limit is 10.
var limitFormatters = []func(n int) string{
	func(n int) string { return fmt.Sprintf("fixed-window %d/m", n) },
	func(n int) string { return fmt.Sprintf("sliding-window %d/m", n) },
	func(n int) string { return fmt.Sprintf("sliding-log %d/m", n) },
	func(n int) string { return fmt.Sprintf("calendar %d/day Asia/Kolkata", n) },
	func(n int) string { return fmt.Sprintf("token-bucket %d/m", n) },
	func(n int) string { return fmt.Sprintf("token-bucket %d/7s burst %d", n, max((3*n+9)/10, 1)) },
	func(n int) string { return fmt.Sprintf("token-bucket %d/m burst %d", n, max(4*n, 1)) },
	func(n int) string { return fmt.Sprintf("leaky-bucket %d/m", n) },
	func(n int) string { return fmt.Sprintf("leaky-bucket %d/m queue %d", n, max((5*n+9)/10-1, 0)) },
}

// generateTraffic mixes pauses, steady rates and bursts, at costs from 1 to 3. A third of the requests fail.
func generateTraffic(random *rand.Rand, client, requests int) string {
	var log strings.Builder
	at, maxGapMillis := time.Duration(random.IntN(60_000))*time.Millisecond, 0
	for i := range requests {
		if i == 0 || random.IntN(12) == 0 {
			maxGapMillis = []int{1, 50, 1000, 5000, 20_000, 3_000_000}[random.IntN(6)]
		}
		at += time.Duration(random.IntN(maxGapMillis)) * time.Millisecond
		log.WriteString(formatCaddyLine(at, proxyIP, "GET /", []int{200, 200, 500}[random.IntN(3)],
			"X-Forwarded-For", fmt.Sprintf("11.0.%d.%d", client>>8, client&255), "X-Cost", strconv.Itoa(1+random.IntN(3))))
	}
	return log.String()
}

// replayShadows replays log with each limit as a shadow policy, so that they are independent.
func replayShadows(t *testing.T, log, fields string, limits ...string) (outcomes []replay.Limit) {
	t.Helper()
	file := "trusted_proxies: [10.0.0.1]\npolicies:\n"
	for i, limit := range limits {
		file += fmt.Sprintf("- {name: p%d, shadow: true, limit: %s%s}\n", i, limit, fields)
	}
	for _, p := range replayLines(t, file, log).Policies {
		outcomes = append(outcomes, p.Limits[0])
	}
	return outcomes
}

func parseUnitCount(t *testing.T, formatLimit func(int) string, limit algorithms.Limit) int {
	t.Helper()
	n, _ := strconv.Atoi(strings.Fields(strings.ReplaceAll(limit.String(), "/", " "))[1])
	if parsed, err := algorithms.ParseLimit(formatLimit(n)); err != nil || parsed != limit {
		t.Fatalf("actual %v, expected the form %s", limit, formatLimit(n))
	}
	return n
}

func TestMinLimit_IsTightForEachQuantile(t *testing.T) {
	t.Parallel()
	const clients = 1001
	random := rand.New(rand.NewPCG(7, 7))
	var log strings.Builder
	for client := range clients {
		log.WriteString(generateTraffic(random, client, 1+int(random.ExpFloat64()*random.ExpFloat64()*2)))
	}
	for _, formatLimit := range limitFormatters {
		first := replayShadows(t, log.String(), "", formatLimit(10))[0]
		var candidates []string
		for _, limit := range []algorithms.Limit{first.MinLimit99, first.MinLimit999, first.MinLimitAll} {
			n := parseUnitCount(t, formatLimit, limit)
			candidates = append(candidates, formatLimit(n), formatLimit(n-1))
		}
		actual := replayShadows(t, log.String(), "", candidates...)
		for i, maxRefused := range []int{10, 1, 0} {
			if atMin, belowMin := actual[2*i], actual[2*i+1]; atMin.RefusedClients > maxRefused || belowMin.RefusedClients <= maxRefused {
				t.Errorf("%v refuses %d clients and %v %d, expected the boundary at %d", atMin.Limit, atMin.RefusedClients, belowMin.Limit, belowMin.RefusedClients, maxRefused)
			}
		}
	}
}

func TestMinLimit_IsTightForOneClient(t *testing.T) {
	t.Parallel()
	for seed := range uint64(24) {
		log := generateTraffic(rand.New(rand.NewPCG(seed, 0)), 1, 150)
		fields := []string{"", `, cost: "header:X-Cost"`, `, cost: "header:X-Cost", refund_if: 5xx`}[seed%3]
		for _, formatLimit := range limitFormatters {
			n := parseUnitCount(t, formatLimit, replayShadows(t, log, fields, formatLimit(10))[0].MinLimitAll)
			if actual := replayShadows(t, log, fields, formatLimit(n), formatLimit(n-1)); actual[0].Refused != 0 || actual[1].Refused == 0 {
				t.Errorf("seed %d%s: %s refuses %d, and one less %d", seed, fields, formatLimit(n), actual[0].Refused, actual[1].Refused)
			}
		}
	}
}

func TestMinLimit_BoundaryCosts(t *testing.T) {
	formatLog := func(cost string) string {
		return repeatLine(2, formatCaddyLine(0, proxyIP, "GET /", 200, "X-Cost", cost))
	}
	for log, expected := range map[string][]string{
		formatLog("1"):            {"token-bucket 2/1m", "fixed-window 2/1m"},
		formatLog("500000000000"): {"token-bucket 1000000000000/1m", "fixed-window 1000000000000/1m"},
		formatLog("500000000001"): {"unlimited", "unlimited"},
	} {
		var actual []string
		for _, l := range replayShadows(t, log, `, cost: "header:X-Cost"`, "token-bucket 0/m", "fixed-window 0/m") {
			actual = append(actual, l.MinLimitAll.String())
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("actual %q, expected %q", actual, expected)
		}
	}
}
