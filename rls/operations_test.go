package main

import (
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func (s *server) expectMetric(t *testing.T, line string) {
	t.Helper()
	waitUntil(t, "the metrics have "+line, func() bool {
		_, metrics := sendHTTP(t, s.adminURL+"/metrics", "")
		return strings.Contains(metrics, line+"\n")
	})
}

func TestDefaults_AreLoopbackAndWithinEnvoyTimeout(t *testing.T) {
	c, err := parseCommand("--config", "config")
	if err != nil || c.GRPC != "127.0.0.1:8081" || c.HTTP != "127.0.0.1:8080" || c.Admin != "127.0.0.1:9180" || c.Timeout >= 20*time.Millisecond {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestEnvironment_UnsupportedVariablesAreRejectedByName(t *testing.T) {
	for _, test := range []struct{ name, rejected, accepted string }{
		{"CONFIG_TYPE", "GRPC_XDS_SOTW", "FILE"}, {"MERGE_DOMAIN_CONFIG", "true", "False"},
		{"GRPC_SERVER_USE_TLS", "1", "0"}, {"REDIS_URL", "127.0.0.1:1", ""},
	} {
		t.Setenv(test.name, test.rejected)
		if _, err := parseCommand("--config", "config"); err == nil || !strings.Contains(err.Error(), test.name) {
			t.Errorf("%s=%s: got %v", test.name, test.rejected, err)
		}
		t.Setenv(test.name, test.accepted)
		if _, err := parseCommand("--config", "config"); err != nil {
			t.Errorf("%s=%s: got %v", test.name, test.accepted, err)
		}
	}
}

func TestEnvironment_RedisVariablesRequireTheirFlags(t *testing.T) {
	for name, flag := range map[string]string{
		"REDIS_TLS": "--redis=rediss://127.0.0.1:1", "REDIS_AUTH": "--redis=redis://:secret@127.0.0.1:1",
		"REDIS_TLS_CACERT": "--redis-ca=ca.pem", "CACHE_KEY_PREFIX": "--prefix=staging",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "1")
			if _, err := parseCommand("--config", "config", "--redis=redis://127.0.0.1:1"); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("without %s: got %v, expected an error that names the variable", flag, err)
			}
			if _, err := parseCommand("--config", "config", flag); err != nil {
				t.Errorf("with %s: got %v", flag, err)
			}
		})
	}
}

func TestCheck_ValidatesWithoutServing(t *testing.T) {
	for text, expectedError := range map[string]string{basicConfig: "", basicConfig + "  - {kee: a}": `shop.yaml:6: unknown field "kee"`} {
		c, _ := parseCommand("--check", "--config", writeConfig(t, text))
		if err := c.run(t.Context(), io.Discard, io.Discard); (err == nil) != (expectedError == "") || err != nil && !strings.Contains(err.Error(), expectedError) {
			t.Errorf("got %v, expected %q", err, expectedError)
		}
	}
}

func TestReload_KeepsCountersAndSurvivesInvalidFile(t *testing.T) {
	f := startFleet(t, basicConfig)
	expectReloads := func(line string) {
		for _, s := range f.servers {
			s.expectMetric(t, line)
		}
	}
	f.expect("user=1", "OK: OK 9/10")
	writeFile(t, filepath.Join(f.directory, "shop.yaml"), strings.Replace(basicConfig, "10", "100", 1))
	expectReloads(`ratelimit_policy_file_reloads_total{result="ok"} 1`)
	f.expect("user=1", "OK: OK 98/100")

	writeFile(t, filepath.Join(f.directory, "duplicate.yaml"), basicConfig)
	expectReloads(`ratelimit_policy_file_reloads_total{result="failed"} 1`)
	f.expect("user=1", "OK: OK 97/100")
}

func TestRedisOutage_FollowsFailureModes(t *testing.T) {
	f := startFleet(t, `
domain: shop
descriptors:
  - {key: local, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: open, rate_limit: {unit: year, requests_per_unit: 0, on_failure: open}}
  - {key: closed, rate_limit: {unit: year, requests_per_unit: 1, on_failure: closed}}
`, "--timeout", "100ms")
	f.redis.Kill()
	f.servers[1] = f.servers[0]
	f.expect("local=1", "OK: OK 0/1")
	f.expect("local=1", "OVER: OVER 0/1")
	f.expect("open=1", "OK: OK 4294967295")
	f.expect("closed=1; open=1", "OVER: OVER 0, OK 4294967295")
	if code, _ := sendHTTP(t, f.servers[0].httpURL+"/healthcheck", ""); code != 200 {
		t.Errorf("/healthcheck returned %d", code)
	}
}

func TestAdmin_BanOverrideAndResetByDescriptor(t *testing.T) {
	f := startFleet(t, basicConfig+`
  - {key: path, value: /login, descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 3}}]}
  - {key: model, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 3}}`)
	apply := func(action, body, descriptors, expected string) {
		t.Helper()
		if code, response := sendHTTP(t, f.servers[0].adminURL+"/api/"+action, body); code != 200 {
			t.Fatalf("%s: %d %s", action, code, response)
		}
		for _, s := range f.servers {
			waitUntil(t, action+" gives "+expected, func() bool { return formatResponse(s.callGRPC(t, newRequest(descriptors))) == expected })
		}
	}
	const probe = "path=/login user=7 x0; user=7 x0; user=8 x0"
	f.expect("path=/login user=7 x3; user=7", "OK: OK 0/3, OK 9/10")
	apply("reset", `{"client": "entry:user=7", "policy": "shop:path=/login,user"}`, probe, "OK: OK 3/3, OK 9/10, OK 10/10")
	apply("override", `{"client": "entry:user=7", "policy": "shop:user", "limit": "fixed-window 50/365d"}`, probe, "OK: OK 3/3, OK 49/50, OK 10/10")
	apply("ban", `{"client": "entry:user=7"}`, probe, "OVER: OVER 0/3, OVER 0/50, OK 10/10")
	apply("unban", `{"client": "entry:user=7"}`, probe, "OK: OK 3/3, OK 49/50, OK 10/10")
	apply("ban", `{"client": "entry:model=a"}`, "model=a x0; model=b x0", "OVER: OVER 0/3, OK 3/3")
}

func TestRegions_ShareUsage(t *testing.T) {
	for _, charging := range []string{"always", "all_or_nothing"} {
		directory := writeConfig(t, basicConfig+"charging: "+charging)
		euURL, usURL := "redis://"+redistest.Start(t).Addr, "redis://"+redistest.Start(t).Addr
		eu, us := startServer(t, directory, "--redis", euURL, "--region", "us="+usURL), startServer(t, directory, "--redis", usURL, "--region", "eu="+euURL)
		expectUsage := func(expected string) {
			t.Helper()
			for _, s := range []*server{eu, us} {
				waitUntil(t, charging+" gives "+expected, func() bool { return formatResponse(s.callGRPC(t, newRequest("user=1 x0"))) == expected })
			}
		}
		eu.callGRPC(t, newRequest("user=1 x4"))
		us.callGRPC(t, newRequest("user=1 x3"))
		expectUsage("OK: OK 3/10")
		eu.callGRPC(t, newRequest("user=1 x-2"))
		expectUsage("OK: OK 5/10")
	}
}

func TestMetrics_ByPolicyAndByValue(t *testing.T) {
	s := startServer(t, writeConfig(t, `
domain: shop
descriptors:
  - {key: a, descriptors: [{key: b, detailed_metric: true, rate_limit: {unit: year, requests_per_unit: 1}}]}
  - {key: c, value_to_metric: true, descriptors: [{key: d, rate_limit: {unit: year, requests_per_unit: 1}}]}
  - {key: user, rate_limit: {unit: year, requests_per_unit: 1}}
`))
	for range 3 {
		s.callGRPC(t, newRequest("a=1 b=2; c=3 d=secret; user=secret"))
	}
	s.expectMetric(t, `ratelimit_descriptor_requests_total{descriptor="a=1,b=2",outcome="refused",policy="shop:a,b"} 2`)
	s.expectMetric(t, `ratelimit_descriptor_requests_total{descriptor="c=3,d",outcome="allowed",policy="shop:c,d"} 1`)
	if _, metrics := sendHTTP(t, s.adminURL+"/metrics", ""); strings.Contains(metrics, "secret") || !strings.Contains(metrics, `policy="shop:user"`) {
		t.Errorf("the metrics have a value that was not selected, or lack a policy:\n%s", metrics)
	}
}

func TestShutdown_FailsHealthChecksAndCompletesOpenCalls(t *testing.T) {
	f := startFleet(t, basicConfig, "--drain", "2s", "--grace", "20s")
	s, health := f.servers[0], healthv1.NewHealthClient(f.servers[0].conn)
	getHealth := func() healthv1.HealthCheckResponse_ServingStatus {
		response, _ := health.Check(t.Context(), &healthv1.HealthCheckRequest{Service: "ratelimit"})
		return response.GetStatus()
	}
	if got := getHealth(); got != healthv1.HealthCheckResponse_SERVING {
		t.Fatalf("health is %v", got)
	}
	s.callGRPC(t, newRequest("user=1"))

	// Redis holds the calls until the listeners have closed.
	redisClient := f.redis.Client()
	defer redisClient.Close()
	if err := redisClient.Do(t.Context(), "CLIENT", "PAUSE", 20_000, "WRITE").Err(); err != nil {
		t.Fatal(err)
	}
	var calls sync.WaitGroup
	for user, call := range map[string]transport{"user=2": (*server).callGRPC, "user=3": (*server).callJSON} {
		calls.Go(func() {
			if got := call(s, t, newRequest(user)); got.OverallCode != rlsv3.RateLimitResponse_OK {
				t.Errorf("got %v", got)
			}
		})
	}
	waitUntil(t, "a call is blocked", func() bool {
		return !strings.Contains(redisClient.Info(t.Context(), "clients").Val(), "blocked_clients:0")
	})
	calls.Go(s.stop)
	waitUntil(t, "gRPC health fails", func() bool { return getHealth() == healthv1.HealthCheckResponse_NOT_SERVING })
	waitUntil(t, "/healthcheck fails", func() bool { code, _ := sendHTTP(t, s.httpURL+"/healthcheck", ""); return code == 503 })
	waitUntil(t, "the gRPC listener closes", func() bool { return getHealth() == healthv1.HealthCheckResponse_UNKNOWN })
	if err := redisClient.Do(t.Context(), "CLIENT", "UNPAUSE").Err(); err != nil {
		t.Fatal(err)
	}
	calls.Wait()
	if got := formatResponse(f.servers[1].callGRPC(t, newRequest("user=2 x0; user=3 x0"))); got != "OK: OK 9/10, OK 9/10" {
		t.Errorf("after shutdown, got %s", got)
	}
}
