package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// replayLoad runs "ratelimit replay" on a generated log of 200 requests a second from 100,000 skewed clients.
type replayLoad struct{ lineCounts map[string]int } // by format

const replayPolicies = `
trusted_proxies: [10.0.0.0/8]
policies:
  - {name: login, match: ["POST /login"], key: ip, limit: sliding-log 5/5m}
  - {name: api, match: ["/api/"], key: "query:key", limit: token-bucket 100/1h}
  - {name: address, key: ip, limit: sliding-window 300/1m}`

type replayTrial struct {
	commandPath, directory string
	lineCount              int
}

func (l replayLoad) startTrial(spec trialSpec) (trial, error) {
	directory, err := os.MkdirTemp("", "replay")
	if err != nil {
		return nil, err
	}
	t := &replayTrial{spec.CommandPath, directory, capCount(l.lineCounts[spec.name], spec.MaxClients)}
	err = errors.Join(
		os.WriteFile(filepath.Join(directory, "policies.yaml"), []byte(replayPolicies), 0o600),
		generateLog(filepath.Join(directory, "access.log"), spec.name, t.lineCount))
	if err != nil {
		return nil, errors.Join(err, t.finish())
	}
	return t, nil
}

func (t *replayTrial) runIteration(time.Duration) (measurements, error) {
	cmd := exec.Command(t.commandPath, "replay", "--config", "policies.yaml", "--json", "access.log")
	cmd.Dir, cmd.Stderr = t.directory, os.Stderr
	startTime := time.Now()
	output, err := cmd.Output()
	elapsed := time.Since(startTime)
	var report struct{ Requests int }
	if err := errors.Join(err, json.Unmarshal(output, &report)); err != nil {
		return nil, err
	}
	if report.Requests != t.lineCount {
		return nil, fmt.Errorf("replayed %d of %d lines", report.Requests, t.lineCount)
	}
	lines, state := float64(t.lineCount), cmd.ProcessState
	m := measurements{lineRate: lines / elapsed.Seconds(), processCPU: toMicros(state.UserTime()+state.SystemTime()) / lines}
	if peakBytes := getPeakMemory(state); peakBytes > 0 {
		m[peakMemory] = peakBytes / 1e6
	}
	return m, nil
}

func (t *replayTrial) finish() error { return os.RemoveAll(t.directory) }

func generateLog(path, format string, lineCount int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w, random := bufio.NewWriterSize(file, 1<<20), rand.New(rand.NewPCG(1, 1))
	clients, startTime := rand.NewZipf(random, 1.1, 20, 99_999), time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	for i := range lineCount {
		lineWriters[format](w, generateRequest(random, clients, startTime.Add(time.Duration(i)*5*time.Millisecond)))
	}
	return errors.Join(w.Flush(), file.Close())
}

// A loggedRequest is one generated request.
type loggedRequest struct {
	start, end                  time.Time
	peer, method, target, agent string
	status, size                int
}

var userAgents = []string{
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148",
	"okhttp/4.12.0",
}

func generateRequest(random *rand.Rand, clients *rand.Zipf, end time.Time) loggedRequest {
	client := int(clients.Uint64())
	r := loggedRequest{
		start: end.Add(-time.Duration(random.ExpFloat64() * random.ExpFloat64() * 1e8)), end: end,
		peer:   fmt.Sprintf("%d.%d.%d.%d", 11+client%97, client>>16, client>>8&255, client&255),
		method: "GET", agent: userAgents[client%len(userAgents)], status: []int{200, 200, 200, 304, 404}[random.IntN(5)], size: random.IntN(50_000),
	}
	if client%5 == 0 {
		r.peer = fmt.Sprintf("2001:db8:%x:%x::%x", client>>8, client&255, 1+random.IntN(3))
	}
	switch kind := random.IntN(100); {
	case kind < 2:
		r.method, r.target = "POST", "/login"
	case kind < 50:
		r.target = fmt.Sprintf("/api/v1/items/%d?key=sk_%020d", random.IntN(1e6), client)
	case kind < 55:
		r.target = fmt.Sprintf("/wiki/%%E6%%97%%A5%%E6%%9C%%AC_%d", random.IntN(1e4))
	default:
		r.target = fmt.Sprintf("/static/%x/app.js", random.IntN(1e4))
	}
	return r
}

var lineWriters = map[string]func(io.Writer, loggedRequest){
	"combined": func(w io.Writer, r loggedRequest) {
		fmt.Fprintf(w, `%s - - [%s] "%s %s HTTP/1.1" %d %d "https://example.com/" "%s"`+"\n",
			r.peer, r.end.Format("02/Jan/2006:15:04:05 -0700"), r.method, r.target, r.status, r.size, r.agent)
	},
	"caddy": func(w io.Writer, r loggedRequest) {
		fmt.Fprintf(w, `{"level":"info","ts":%.7f,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"%s",`+
			`"remote_port":"54408","client_ip":"%[2]s","proto":"HTTP/2.0","method":"%s","host":"example.com","uri":"%s","headers":{`+
			`"User-Agent":["%s"],"Accept":["*/*"],"Accept-Encoding":["gzip, deflate, br"],"Accept-Language":["en-GB,en;q=0.9"],`+
			`"Referer":["https://example.com/"],"Cookie":["REDACTED"]},"tls":{"resumed":false,"version":772,"cipher_suite":4865,`+
			`"proto":"h2","server_name":"example.com"}},"bytes_read":0,"user_id":"","duration":%.9f,"size":%d,"status":%d,`+
			`"resp_headers":{"Server":["Caddy"],"Content-Type":["application/json"]}}`+"\n",
			float64(r.end.UnixNano())/1e9, r.peer, r.method, r.target, r.agent, r.end.Sub(r.start).Seconds(), r.size, r.status)
	},
}
