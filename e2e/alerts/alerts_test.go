// Package alerts_test has a real Prometheus scrape the example, with the alert rules as they ship.
package alerts_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/e2e/internal/demo"
	"github.com/ratelimit/ratelimit/internal/installed"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const configTemplate = `
global: {scrape_interval: 3s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: example
    static_configs: [{targets: [%q]}]
`

func TestAlert_FiresDuringOutageAndResolves(t *testing.T) {
	program := installed.Program(t, "prometheus")
	redis := redistest.Start(t)
	p := startPrometheus(t, program, demo.Start(t, redis.Addr))

	p.waitForResult(`ratelimit_decisions_total{source="redis"} > 0`)
	p.waitForResult(`ratelimit_redis_memory_used_bytes > 0`)
	p.waitForResult(`absent(ALERTS)`)

	redis.Kill()
	stopTime := time.Now()
	p.waitForResult(fmt.Sprintf(`ALERTS{alertname="RateLimitWithoutRedis", alertstate="firing", job="example", node=%q} == 1`, redis.Addr))
	t.Logf("the alert fired %v after Redis stopped", time.Since(stopTime).Round(time.Second))
	p.waitForResult(`ratelimit_breaker_open == 1`)
	p.waitForResult(`ratelimit_decisions_total{source="failure-mode"} > 0`)
	p.waitForResult(`min_over_time(up[5m]) == 1`)

	if err := redis.Restart(); err != nil {
		t.Fatal(err)
	}
	p.waitForResult(`absent(ALERTS{alertname="RateLimitWithoutRedis"})`)
}

type prometheus struct {
	t    *testing.T
	addr string
}

func startPrometheus(t *testing.T, program string, example demo.Demo) prometheus {
	t.Helper()
	rules, err := filepath.Abs("../../metrics/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	if err := os.WriteFile(config, fmt.Appendf(nil, configTemplate, rules, strings.TrimPrefix(example.Admin, "http://")), 0o600); err != nil {
		t.Fatal(err)
	}
	// The pattern skips the line that repeats port 0.
	listening := demo.Run(t, 1, regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`),
		program, "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", "127.0.0.1:0")
	return prometheus{t, listening[0]}
}

// waitForResult returns once the query has a result.
func (p prometheus) waitForResult(query string) {
	p.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		response, err := http.Get("http://" + p.addr + "/api/v1/query?query=" + url.QueryEscape(query))
		if err != nil {
			p.t.Fatal(err)
		}
		var reply struct {
			Data struct{ Result []json.RawMessage }
		}
		err = json.NewDecoder(response.Body).Decode(&reply) // it is not JSON while Prometheus starts
		response.Body.Close()
		if err == nil && len(reply.Data.Result) > 0 {
			return
		}
	}
	p.t.Fatalf("no result for %s", query)
}
