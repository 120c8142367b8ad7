// Package replay_test replays the logs that real proxies wrote while a gateway limited their requests.
package replay_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/e2e/internal/proxies"
)

// A report is the part of the command's JSON output that the test reads.
type report struct {
	Requests, Refused int
	Unreadable        struct{ Count int }
	Policies          []struct {
		Replayed          bool
		Requests, Refused int
		Limits            []struct{ MostRefused []struct{ Key string } }
	}
	rawPolicies string // with every member
}

// A liveRun sends requests through a proxy and counts the refusals.
type liveRun struct {
	t         *testing.T
	proxy     *proxies.Proxy
	sentCount int
	refused   map[string]int // by the kind of request
}

func (s *liveRun) sendRequest(kind, from, method, target string, headers ...string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.proxy.Addr+target, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := proxies.Client(s.t, from).Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, response.Body)
	response.Body.Close()
	switch s.sentCount++; response.StatusCode {
	case http.StatusTooManyRequests:
		s.refused[kind]++
	case http.StatusOK:
	default:
		s.t.Fatalf("%s %s: %s", method, target, response.Status)
	}
	s.proxy.AwaitLog(s.t, s.sentCount)
}

func (s *liveRun) sendScenario() {
	s.sendRequest("pause", "127.0.0.2", "GET", "/pause")
	pauseTime := time.Now()
	for i := range 8 {
		forged := fmt.Sprint("198.51.100.", i)
		s.sendRequest("login", "127.0.0.2", "POST", []string{"/login", "/l%6Fgin", "/login?next=%22"}[i%3], "X-Forwarded-For", forged, "User-Agent", `a "quoted" \ é`)
		s.sendRequest("login", fmt.Sprint("127.0.0.", 3+i%2), "POST", "/login")
		s.sendRequest("search", "127.0.0.2", "GET", fmt.Sprintf("/поиск/日本?a=b&key=own%d", i))
		s.sendRequest("search", fmt.Sprint("127.0.0.", 3+i%2), "GET", "/поиск/x?key=shared")
		s.sendRequest("keyed", fmt.Sprint("127.0.0.", 2+i%3), "GET", "/keyed", "X-API-Key", fmt.Sprint("secret", i%2))
	}
	time.Sleep(time.Until(pauseTime.Add(2100 * time.Millisecond))) // a whole second apart in any log
	s.sendRequest("pause", "127.0.0.2", "GET", "/pause")
}

func compressText(log string) string {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	fmt.Fprint(w, log)
	w.Close()
	return compressed.String()
}

type replayer struct {
	binary   proxies.Binary
	policies string
}

// runReplay passes the first log as standard input, and the others as files.
func (r replayer) runReplay(t *testing.T, logs ...string) (actual report) {
	t.Helper()
	args := []string{"replay", "--config", r.policies, "--json", "-"}
	for _, log := range logs[1:] {
		path := filepath.Join(t.TempDir(), "access.log")
		if err := os.WriteFile(path, []byte(log), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, path)
	}
	var errorOutput bytes.Buffer
	command := exec.CommandContext(t.Context(), string(r.binary), args...)
	command.Stdin, command.Stderr = strings.NewReader(logs[0]), &errorOutput
	output, err := command.Output()
	if err != nil || errorOutput.Len() > 0 {
		t.Fatalf("%v: %s", err, &errorOutput)
	}
	if bytes.Contains(output, []byte("secret")) || bytes.Contains(output, []byte("shared")) {
		t.Errorf("a key is shown: %s", output)
	}
	var raw struct{ Policies json.RawMessage }
	if err := errors.Join(json.Unmarshal(output, &actual), json.Unmarshal(output, &raw)); err != nil {
		t.Fatal(err)
	}
	actual.rawPolicies = string(raw.Policies)
	return actual
}

func TestReplay_MatchesLiveRefusals(t *testing.T) {
	policies, err := filepath.Abs("testdata/policies.yaml")
	if err != nil {
		t.Fatal(err)
	}
	r := replayer{proxies.Build(t), policies}
	for _, program := range proxies.All {
		t.Run(string(program), func(t *testing.T) {
			service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			defer service.Close()
			gateway := r.binary.Serve(t, policies)
			s := &liveRun{t: t, refused: map[string]int{}, proxy: proxies.Start(t, program, gateway.Addr, service.Listener.Addr().String())}
			s.sendScenario()
			if expected := map[string]int{"login": 3, "search": 6, "keyed": 4}; !reflect.DeepEqual(s.refused, expected) {
				t.Fatalf("the live run refused %v, expected %v", s.refused, expected)
			}

			log := string(s.proxy.AwaitLog(t, s.sentCount))
			baseline := r.runReplay(t, log)
			s.assertSameRefusals(baseline, program == proxies.Caddy)
			r.assertVariantsMatch(t, log, baseline)
		})
	}
}

func (s *liveRun) assertSameRefusals(actual report, logsHeaders bool) {
	login, search, address, pause, keyed := actual.Policies[0], actual.Policies[1], actual.Policies[2], actual.Policies[3], actual.Policies[4]
	replayed := map[string]int{"login": login.Refused, "search": search.Refused + address.Refused, "keyed": keyed.Refused}
	if !logsHeaders {
		s.refused["keyed"] = 0
	}
	total := s.refused["login"] + s.refused["search"] + s.refused["keyed"]
	if !reflect.DeepEqual(replayed, s.refused) || actual.Refused != total || actual.Requests != s.sentCount || keyed.Replayed != logsHeaders || pause.Requests != 2 {
		s.t.Fatalf("the live run refused %v of %d; the replay %v: %+v", s.refused, s.sentCount, replayed, actual)
	}
	if refused := login.Limits[0].MostRefused; len(refused) != 1 || refused[0].Key != "ip:127.0.0.2" {
		s.t.Errorf("refused at the login: %+v", refused)
	}
}

func (r replayer) assertVariantsMatch(t *testing.T, log string, expected report) {
	lines := slices.Collect(strings.Lines(log))
	older, newer := strings.Join(lines[:20], ""), strings.Join(lines[20:], "")
	compressed := compressText(log)
	for name, tc := range map[string]struct {
		logs       []string
		unreadable int
	}{
		"from Windows":        {logs: []string{"\ufeff" + strings.ReplaceAll(log, "\n", "\r\n")}},
		"blank lines":         {logs: []string{strings.ReplaceAll(log, "\n", "\n\n")}},
		"decoded paths":       {logs: []string{strings.ReplaceAll(log, "%D0%BF%D0%BE%D0%B8%D1%81%D0%BA", "поиск")}},
		"rotated":             {logs: []string{"", compressText(older), newer}},
		"truncated gzip":      {logs: []string{compressed[:len(compressed)-4]}},
		"truncated last line": {logs: []string{log + lines[1][:60]}, unreadable: 1},
		"a shell prompt":      {logs: []string{"$ cat access.log\n" + log}, unreadable: 1},
	} {
		actual := r.runReplay(t, tc.logs...)
		if actual.rawPolicies != expected.rawPolicies || actual.Unreadable.Count != tc.unreadable {
			t.Errorf("%s:\n actual %+v\nwant %+v", name, actual, expected)
		}
	}
}
