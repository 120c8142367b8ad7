//go:build !baseline

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// gatewayLoad is a workload of wrk against "ratelimit serve", whose upstream is in the trial's process.
type gatewayLoad struct {
	clients int
	quota   quota
}

var gatewayVariants = []implementation{
	{name: "no-policies", class: classUnlimited, inMemory: true},
	{name: "in-memory", class: classOurs, inMemory: true},
	{name: "on-redis", class: classOurs},
}

type gatewayTrial struct {
	httpTrial
	client http.Client
}

func (l gatewayLoad) startTrial(spec trialSpec) (trial, error) {
	t, clientCount := &gatewayTrial{}, capCount(l.clients, spec.MaxClients)
	t.client.Transport = &http.Transport{MaxIdleConnsPerHost: 256}
	spec.open = func([]string, limiterConfig) (*limiter, error) { return &limiter{decide: t.sendRequest}, nil }
	var err error
	if t.harness, err = newHarness(spec, clientCount, limiterConfig{quota: l.quota}); err != nil {
		return nil, err
	}
	if err = t.startServer(http.HandlerFunc(t.serveUpstream)); err == nil {
		err = t.startGateway()
	}
	if err == nil {
		err = t.prefillClients(0, clientCount, 1)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// serveUpstream counts the requests of wrk. Those of sendRequest use HEAD, and its callers count them.
func (t *gatewayTrial) serveUpstream(w http.ResponseWriter, r *http.Request) {
	if counts := t.verifier.getCountsByID(getUserID(r)); counts != nil && r.Method == http.MethodGet {
		counts.admitted.Add(1)
	}
	_, _ = io.WriteString(w, "ok")
}

var listenAddrPattern = regexp.MustCompile(`listening on (http://\S+)`)

// startGateway puts the gateway in front of t.url, and replaces t.url with the gateway's.
func (t *gatewayTrial) startGateway() error {
	directory, err := os.MkdirTemp("", "gateway")
	if err != nil {
		return err
	}
	t.backend.addCleanup(func() { os.RemoveAll(directory) })
	policyPath, policyCount := filepath.Join(directory, "policies.yaml"), 1
	if t.class == classUnlimited {
		policyCount = 0
	}
	if err := os.WriteFile(policyPath, generatePolicyFile(policyCount, "header:"+userHeader, t.config.quota), 0o600); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(directory, "log"))
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(t.CommandPath, "serve", "--config", policyPath, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", t.url)
	if !t.inMemory {
		cmd.Args = append(cmd.Args, "--redis", "redis://"+t.backend.addrs[0])
	}
	cmd.Env, cmd.Stderr = []string{}, log // RATELIMIT_* variables would configure another Redis
	process, output, err := spawnWithOutput(cmd)
	if err != nil {
		return err
	}
	t.backend.addCleanup(func() { process.Kill(); output.Close() })
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if match := listenAddrPattern.FindStringSubmatch(lines.Text()); match != nil {
			t.url = match[1]
			return nil
		}
	}
	logText, err := os.ReadFile(log.Name())
	return errors.Join(fmt.Errorf("the gateway exited: %s", logText), err)
}

func (t *gatewayTrial) sendRequest(ctx context.Context, id string) (decision, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, t.url+"/api/v1/items/42", nil)
	if err != nil {
		return decision{}, err
	}
	request.Header.Set(userHeader, id)
	response, err := t.client.Do(request)
	if err != nil {
		return decision{}, err
	}
	defer response.Body.Close()
	d := decision{allowed: response.StatusCode == http.StatusOK, limit: t.config.limit}
	if t.class != classUnlimited {
		d.remaining, err = strconv.Atoi(response.Header.Get("X-RateLimit-Remaining"))
	}
	return d, err
}

func (t *gatewayTrial) runIteration(duration time.Duration) (measurements, error) {
	t.verifier.tolerance++ // a request that wrk drops when it exits may be charged and never reach the upstream
	return t.httpTrial.runIteration(duration)
}

// finish verifies the counters through the gateway, which needs its upstream.
func (t *gatewayTrial) finish() error {
	return errors.Join(t.harness.finish(), t.server.Close())
}
