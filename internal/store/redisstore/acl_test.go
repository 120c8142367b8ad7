package redisstore

import (
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// runDocumentedCommand runs the redis-cli command in a marked section of docs/failure.md.
func runDocumentedCommand(t *testing.T, admin *redis.Client, section string) {
	page, err := os.ReadFile("../../../docs/failure.md")
	requireNoError(t, err)
	_, text, _ := strings.Cut(string(page), "<!-- "+section+" -->\n```sh\nredis-cli")
	text, _, _ = strings.Cut(text, "```")
	var command []any
	for word := range strings.FieldsSeq(strings.NewReplacer(`\`, "", "'", "").Replace(text)) {
		command = append(command, word)
	}
	requireNoError(t, admin.Do(t.Context(), command...).Err())
}

func TestDocumentedACL_ClientNameAndRouteByLatency(t *testing.T) {
	t.Parallel()
	single, cluster := redistest.Start(t), redistest.StartCluster(t, 3, 0)
	runDocumentedCommand(t, single.Client(), "acl")
	for _, server := range cluster.Servers {
		runDocumentedCommand(t, server.Client(), "acl")
		runDocumentedCommand(t, server.Client(), "cluster acl")
	}
	for _, client := range []redis.UniversalClient{
		redis.NewClient(&redis.Options{Addr: single.Addr, Username: "ratelimit", Password: "PASSWORD", ClientName: "api"}),
		redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, Username: "ratelimit", Password: "PASSWORD", ClientName: "api", RouteByLatency: true}),
	} {
		s, ops := newStore(t, closeWithTest(t, client), longTimeout), newClientOps(20, tenPerYear)
		admitOps(t, s, ops...)
		admitOps(t, s, ops...)
		expectUsed(t, s, ops[0], 2)
	}
}
