package main

import (
	"context"
	"encoding/xml"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestMain(m *testing.M) {
	if isChild() {
		main()
		return
	}
	m.Run()
}

func TestRunBenchmark_ComparesWithPeerAndBaseline(t *testing.T) {
	redistest.Start(t) // skips without Redis
	resultsFile := filepath.Join(t.TempDir(), "results.json")
	var out strings.Builder
	for _, args := range [][]string{
		{"-rows", "^one$", "-only", "^(ours/token|ulule)$", "-baseline", ".."},
		{"-rows", "^hot$", "-only", "rueidis"},
	} {
		if err := runBenchmark(append(args, "-rounds", "1", "-duration", "20ms", "-timeout", "30s", "-results", resultsFile), &out); err != nil {
			t.Fatal(err)
		}
	}
	for _, expected := range []string{"decisions/s ≥ 0.9× ulule", "decisions/s ≥ 0.95× baseline", "baseline/token"} {
		if !strings.Contains(out.String(), expected) {
			t.Errorf("output lacks %q:\n%s", expected, &out)
		}
	}
	if stored, err := loadResults(resultsFile); err != nil || len(stored.Rows["one"]) != 3 || len(stored.Rows["hot"]) != 1 {
		t.Errorf("stored results = %+v, %v; expected those of both runs", stored, err)
	}
}

func TestVerifier_DetectsMiscount(t *testing.T) {
	for charge, expectedValid := range map[int]bool{0: false, 1: true, 2: false} {
		var mu sync.Mutex
		used := map[string]int{}
		impl := implementation{inMemory: true, open: func(_ []string, cfg limiterConfig) (*limiter, error) {
			return &limiter{decide: func(_ context.Context, id string) (decision, error) {
				mu.Lock()
				defer mu.Unlock()
				used[id] += charge
				return decision{allowed: true, limit: cfg.limit, remaining: cfg.limit - used[id]}, nil
			}}, nil
		}}
		trial, err := directLoad{callers: 1, clients: 1_000, quota: smallQuota}.startTrial(trialSpec{impl, &trialJob{}})
		if err != nil {
			t.Fatal(err)
		}
		if err := trial.finish(); (err == nil) != expectedValid {
			t.Errorf("charge %d per request: error = %v", charge, err)
		}
	}
}

var sampleResults = []result{
	{Name: "ours/fixed", Class: classOurs, Measurements: measurements{rate: 300, redisCPU: 4}},
	{Name: "baseline/fixed", Class: classBaseline, Measurements: measurements{rate: 400}},
	{Name: "ours/log", Class: classOurs, Measurements: measurements{rate: 140, redisCPU: 9}},
	{Name: "slow", Class: classPeer, Measurements: measurements{rate: 50, redisCPU: 20}},
	{Name: "fast", Class: classPeer, Measurements: measurements{rate: 100, redisCPU: 10}},
	{Name: "incorrect", Class: classPeer, Measurements: measurements{rate: 900}, Error: "miscount"},
}

func TestTargets_UseFastestCorrectPeer(t *testing.T) {
	actual := table{title: "T", targets: []target{
		rateAtLeast(3).relativeTo(bestPeer),
		rateAtLeast(1.5).relativeTo(bestPeer).forAlgorithms(slidingLog),
		rateAtLeast(1.5).relativeTo("unmeasured"),
		metricAtMost(redisCPU, 0.3).relativeTo(bestPeer),
		noSlowerThanBaseline,
	}, results: sampleResults}.listTargetCells()
	expected := [][]string{
		{"T", "decisions/s ≥ 3× best peer", "fixed 3×", ""},
		{"T", "decisions/s ≥ 1.5× best peer", "", "log 1.4×"},
		{"T", "Redis CPU µs ≤ 0.3× best peer", "", "fixed 0.4×"},
		{"T", "decisions/s ≥ 0.95× baseline", "", "fixed 0.75×"},
	}
	if !slices.EqualFunc(actual, expected, slices.Equal) {
		t.Errorf("targets = %q, expected %q", actual, expected)
	}
}

func TestTable_ShowsRatioOnlyWithRateColumn(t *testing.T) {
	for column, expected := range map[metric]bool{rate: true, redisCPU: false} {
		heading := table{columns: []metric{column}, results: sampleResults}.listCells()[0]
		if slices.Contains(heading, "× fast") != expected {
			t.Errorf("heading = %q", heading)
		}
	}
}

func TestReplaceBlocks_ChangesOnlyMeasuredBlocks(t *testing.T) {
	const unmeasured = "<!-- bench: details hot -->\nold\n<!-- /bench -->\n"
	results := &resultSet{Rows: map[string][]result{"one": sampleResults}}
	actual, err := replaceBlocks("before\n<!-- bench: rates one -->\nstale\n<!-- /bench -->\nbetween\n"+unmeasured, results)
	if err == nil || !strings.Contains(err.Error(), `row "hot" has no results`) {
		t.Errorf("error = %v", err)
	}
	for _, expected := range []string{"before\n<!-- bench: rates one -->\n", "| 300, 3× ", "| 100, fast ", "<!-- /bench -->\nbetween\n" + unmeasured} {
		if !strings.Contains(actual, expected) || strings.Contains(actual, "stale") {
			t.Errorf("page lacks %q or keeps the old table:\n%s", expected, actual)
		}
	}
}

func TestReplaceBlocks_RendersEveryBlockOfTheDocs(t *testing.T) {
	results := &resultSet{Rows: map[string][]result{}}
	for _, r := range allRows {
		results.Rows[r.name] = sampleResults
	}
	for _, path := range []string{"../README.md", "../docs/performance.md", "../docs/replay.md"} {
		page, err := os.ReadFile(path)
		if err == nil {
			_, err = replaceBlocks(string(page), results)
		}
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestWriteChart_EscapesTitle(t *testing.T) {
	path, title := filepath.Join(t.TempDir(), "chart.svg"), "<1 ms & more"
	if err := writeChart(path, []table{{title: title, inChart: true, results: sampleResults}}); err != nil {
		t.Fatal(err)
	}
	svg, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var chart struct {
		Title string   `xml:"g>text"`
		Texts []string `xml:"g>g>g>text"`
	}
	if err := xml.Unmarshal(svg, &chart); err != nil {
		t.Fatal(err)
	}
	expected := []string{"ours/fixed", "300/s, 3×", "ours/log", "140/s, 1.4×", "fast", "100/s, 1×"}
	if chart.Title != title || !slices.Equal(chart.Texts, expected) {
		t.Errorf("chart = %q", chart)
	}
}

func TestDelayProxy_ReadsWhilePacketsAreQueued(t *testing.T) {
	upstream, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer upstream.Close()
	client, proxySide := net.Pipe() // a write returns only once the proxy has read it
	queue := make(chan packet, 8)
	defer close(queue)
	go (&proxyJob{Upstream: upstream.Addr().String(), Delay: time.Millisecond}).relayConnection(proxySide, queue)
	for _, text := range []string{"one", "two"} {
		if _, err := io.WriteString(client, text); err != nil {
			t.Fatal(err)
		}
	}
	client.Close()

	go deliverPackets(queue)
	server, err := upstream.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if received, err := io.ReadAll(server); string(received) != "onetwo" || err != nil {
		t.Errorf("received %q, %v", received, err)
	}
}
