package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// startProgram runs the program until the test ends, and returns the URLs that it printed, by label.
func startProgram(t *testing.T, s settings) map[string]string {
	t.Helper()
	s.listen, s.admin, s.timeout = "127.0.0.1:0", "127.0.0.1:0", 20*time.Second
	printed, out := io.Pipe()
	ended := make(chan error)
	go func() {
		err := run(t.Context(), s, out)
		_ = out.Close()
		ended <- err
	}()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	urls := map[string]string{}
	for lines := bufio.NewScanner(printed); lines.Scan() && lines.Text() != ""; {
		label, url, _ := strings.Cut(lines.Text(), ":")
		urls[label] = strings.TrimSpace(url)
	}
	_ = printed.Close()
	return urls
}

func getURL(t *testing.T, url, token string) (http.Header, string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s %s: %v", url, response.Status, body, err)
	}
	return response.Header, string(body)
}

func TestRun_WithEmbeddedRedis(t *testing.T) {
	urls := startProgram(t, settings{})
	if _, body := getURL(t, urls["API"]+"/status", ""); !strings.Contains(body, `"remaining":99,"decidedBy":"redis"`) {
		t.Errorf("API response: %s", body)
	}
	if header, _ := getURL(t, urls["API"]+"/api/export/customers", "acme-token"); header.Get("X-RateLimit-Limit") != "100" {
		t.Errorf("acme has no override: %v", header)
	}
	if _, page := getURL(t, urls["Page"], ""); !strings.Contains(page, "<html") {
		t.Errorf("the page is %.200s", page)
	}
	if _, metrics := getURL(t, urls["Metrics"], ""); !strings.Contains(metrics, `policy="public"`) {
		t.Errorf("the metrics are %s", metrics)
	}
}

func TestRun_InstancesShareLimits(t *testing.T) {
	address := redistest.Start(t).Addr
	for _, instance := range []struct{ redis, remaining string }{{"redis://" + address, "99"}, {address, "98"}} {
		header, _ := getURL(t, startProgram(t, settings{redis: instance.redis})["API"]+"/api/export/customers", "acme-token")
		if actual := header.Get("X-RateLimit-Remaining"); actual != instance.remaining {
			t.Errorf("%+v: got %s", instance, actual)
		}
	}
}

func TestRun_TrafficAppearsInMetricsAndUsesOtherIPs(t *testing.T) {
	urls := startProgram(t, settings{traffic: true})
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if _, metrics := getURL(t, urls["Metrics"], ""); strings.Contains(metrics, `policy="public"`) && strings.Contains(metrics, `policy="login"`) {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the metrics are %s", metrics)
		}
	}
	if header, _ := getURL(t, urls["API"], ""); header.Get("X-RateLimit-Remaining") != "99" {
		t.Errorf("got %v", header)
	}
}

func TestRun_ErrorNamesInvalidFlag(t *testing.T) {
	const free = "127.0.0.1:0"
	for flag, s := range map[string]settings{
		"-redis":   {listen: free, admin: free, redis: "http://localhost"},
		"-listen":  {listen: "8080", admin: free},
		"-admin":   {listen: free, admin: "8081"},
		"-timeout": {listen: free, admin: free, timeout: -time.Second},
	} {
		ended, end := context.WithCancel(t.Context())
		end()
		if err := run(ended, s, io.Discard); err == nil || !strings.HasPrefix(err.Error(), flag+": ") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
