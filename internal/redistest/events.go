package redistest

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// Migrate moves a slot from one master to another as redis-cli does, and pauses between the steps.
func Migrate(slot int, from, to *Server, pause time.Duration) error {
	ctx := context.Background()
	source, target := redis.NewClient(&redis.Options{Addr: from.Addr}), redis.NewClient(&redis.Options{Addr: to.Addr})
	defer source.Close()
	defer target.Close()
	sourceID, targetID := source.ClusterMyID(ctx).Val(), target.ClusterMyID(ctx).Val()

	if err := expectReply(target, "OK", "cluster", "setslot", slot, "importing", sourceID); err != nil {
		return err
	}
	if err := expectReply(source, "OK", "cluster", "setslot", slot, "migrating", targetID); err != nil {
		return err
	}
	for {
		time.Sleep(pause)
		keys, err := source.ClusterGetKeysInSlot(ctx, slot, 100).Result()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			break
		}
		command := []any{"migrate", host, strconv.Itoa(to.port), "", 0, waitTimeout.Milliseconds(), "keys"}
		for _, key := range keys {
			command = append(command, key)
		}
		if err := source.Do(ctx, command...).Err(); err != nil {
			return err
		}
	}
	return errors.Join(
		expectReply(target, "OK", "cluster", "setslot", slot, "node", targetID),
		expectReply(source, "OK", "cluster", "setslot", slot, "node", targetID))
}

// AwaitPromotion waits until a replica has become a master.
func (s *Server) AwaitPromotion() error {
	client := s.Client()
	return waitUntil(func() error { return expectReply(client, "role:master", "info", "replication") })
}

// AwaitLoaded waits until the server has read its saved data.
func (s *Server) AwaitLoaded() error {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1})
	defer client.Close()
	return waitUntil(func() error { return expectReply(client, "PONG", "ping") })
}
