package redisnode

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// A ServerInfo is a server's reply to HELLO, which no ACL can deny.
type ServerInfo struct{ Server, Version, Mode, Role string }

// ReadServerInfo sends HELLO, without changing the connection's protocol.
func ReadServerInfo(ctx context.Context, client redis.UniversalClient) (ServerInfo, error) {
	cmd := redis.NewCmd(ctx, "hello")
	// Some servers require the argument. With client-side caching go-redis rejects it.
	if single, ok := client.(*redis.Client); ok {
		if options := single.Options(); options.ClientSideCache == nil && options.ClientSideCacheConfig == nil {
			cmd = redis.NewCmd(ctx, "hello", cmp.Or(options.Protocol, 3))
		}
	}
	err := ProcessInPipeline(ctx, client, cmd)
	getField := func(name string) (text string) {
		switch fields := cmd.Val().(type) {
		case map[any]any:
			text, _ = fields[name].(string)
		case []any:
			if i := slices.Index(fields, any(name)); i >= 0 && i+1 < len(fields) {
				text, _ = fields[i+1].(string)
			}
		}
		return text
	}
	return ServerInfo{getField("server"), getField("version"), getField("mode"), getField("role")}, err
}
