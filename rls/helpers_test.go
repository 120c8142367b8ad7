package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/redis/go-redis/v9/logging"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const testTimeout = 30 * time.Second

func TestMain(m *testing.M) {
	logging.Disable()
	// The servers must not read a Redis URL or other settings from the developer's shell.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if name != "PATH" && name != "TMPDIR" && name != "RATELIMIT_REQUIRE_REDIS" && name != "RATELIMIT_REDIS_SERVER" {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func writeConfig(t *testing.T, text string) (directory string) {
	t.Helper()
	return filepath.Dir(writeFile(t, filepath.Join(t.TempDir(), "shop.yaml"), text))
}

func parseCommand(args ...string) (*command, error) {
	c := new(command)
	_, err := kong.Must(c).Parse(args)
	return c, err
}

type server struct {
	grpcAddr, httpURL, adminURL string
	conn                        *grpc.ClientConn
	stop                        func() // blocks until run returns
}

func startServer(t *testing.T, directory string, flags ...string) *server {
	t.Helper()
	c, err := parseCommand(append([]string{
		"--config", directory, "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--timeout", "20s", "--grace", "0s",
	}, flags...)...)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stdoutReader, stdout := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		defer stdout.Close()
		if err := c.run(ctx, stdout, io.Discard); err != nil {
			t.Error(err)
		}
	})
	s := &server{stop: func() { cancel(); running.Wait() }}
	t.Cleanup(s.stop)
	line, _ := bufio.NewReader(stdoutReader).ReadString('\n')
	addresses := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(line, -1)
	if len(addresses) != 3 {
		t.Fatalf("the server printed %q", line)
	}
	s.grpcAddr, s.httpURL, s.adminURL = addresses[0], "http://"+addresses[1], "http://"+addresses[2]
	s.conn = s.dial(t, insecure.NewCredentials())
	return s
}

func (s *server) dial(t *testing.T, transport credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(s.grpcAddr, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// sendHTTP sends GET if body is empty, and otherwise POST.
func sendHTTP(t *testing.T, url, body string) (status int, responseBody string) {
	t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// A transport sends a request that must not fail.
type transport func(*server, *testing.T, *rlsv3.RateLimitRequest) *rlsv3.RateLimitResponse

func (s *server) callGRPC(t *testing.T, request *rlsv3.RateLimitRequest) *rlsv3.RateLimitResponse {
	t.Helper()
	response, err := rlsv3.NewRateLimitServiceClient(s.conn).ShouldRateLimit(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

func (s *server) callJSON(t *testing.T, request *rlsv3.RateLimitRequest) *rlsv3.RateLimitResponse {
	t.Helper()
	status, body := sendHTTP(t, s.httpURL+"/json", protojson.Format(request))
	response := new(rlsv3.RateLimitResponse)
	expectedStatus := map[rlsv3.RateLimitResponse_Code]int{rlsv3.RateLimitResponse_OK: 200, rlsv3.RateLimitResponse_OVER_LIMIT: 429}
	if err := protojson.Unmarshal([]byte(body), response); err != nil || status != expectedStatus[response.OverallCode] {
		t.Fatalf("got %d %s: %v", status, body, err)
	}
	return response
}

// A fleet is two servers on one Redis, which receive requests alternately.
type fleet struct {
	t            *testing.T
	redis        *redistest.Server
	directory    string
	servers      [2]*server
	call         transport
	requestCount int
}

func startFleet(t *testing.T, configText string, flags ...string) *fleet {
	t.Helper()
	f := &fleet{t: t, redis: redistest.Start(t), directory: writeConfig(t, configText), call: (*server).callGRPC}
	for i := range f.servers {
		f.servers[i] = startServer(t, f.directory, append(flags, "--redis", "redis://"+f.redis.Addr)...)
	}
	return f
}

// forEachTransport runs test over gRPC and over /json, each with a new fleet.
func forEachTransport(t *testing.T, configText string, test func(*fleet), flags ...string) {
	for name, call := range map[string]transport{"gRPC": (*server).callGRPC, "JSON": (*server).callJSON} {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, configText, flags...)
			f.call = call
			test(f)
		})
	}
}

func (f *fleet) send(request *rlsv3.RateLimitRequest) *rlsv3.RateLimitResponse {
	f.t.Helper()
	f.requestCount++
	return f.call(f.servers[f.requestCount%2], f.t, request)
}

// expect sends newRequest(descriptors), and compares formatResponse with expected.
func (f *fleet) expect(descriptors, expected string) *rlsv3.RateLimitResponse {
	f.t.Helper()
	return f.expectRequest(newRequest(descriptors), expected)
}

func (f *fleet) expectRequest(request *rlsv3.RateLimitRequest, expected string) *rlsv3.RateLimitResponse {
	f.t.Helper()
	response := f.send(request)
	if got := formatResponse(response); got != expected {
		f.t.Errorf("%v:\n     got %s\nexpected %s", request, got, expected)
	}
	return response
}

// newRequest reads descriptors such as "path=/a user=1; user=1 x5" for the domain "shop".
// The term "xN" is the descriptor's hits_addend, and "x-N" is a refund.
func newRequest(descriptors string) *rlsv3.RateLimitRequest {
	request := &rlsv3.RateLimitRequest{Domain: "shop"}
	for text := range strings.SplitSeq(descriptors, ";") {
		descriptor := new(commonv3.RateLimitDescriptor)
		for term := range strings.FieldsSeq(text) {
			if key, value, isEntry := strings.Cut(term, "="); isEntry {
				descriptor.Entries = append(descriptor.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: value})
			} else {
				hits, _ := strconv.ParseUint(strings.TrimLeft(term, "x-"), 10, 64)
				descriptor.HitsAddend, descriptor.IsNegativeHits = wrapperspb.UInt64(hits), term[1] == '-'
			}
		}
		request.Descriptors = append(request.Descriptors, descriptor)
	}
	return request
}

// formatResponse returns text such as "OK: OK 4/5, OK 0", with each status's remaining and limit.
func formatResponse(response *rlsv3.RateLimitResponse) string {
	statuses := make([]string, len(response.Statuses))
	for i, status := range response.Statuses {
		statuses[i] = fmt.Sprint(status.Code, " ", status.LimitRemaining)
		if status.CurrentLimit != nil {
			statuses[i] += fmt.Sprint("/", status.CurrentLimit.RequestsPerUnit)
		}
	}
	return strings.ReplaceAll(fmt.Sprint(response.OverallCode, ": ", strings.Join(statuses, ", ")), "OVER_LIMIT", "OVER")
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}
