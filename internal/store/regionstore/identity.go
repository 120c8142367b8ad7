package regionstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
)

// ErrDuplicateRegion means that a region's Redis is the local one or that of another region.
var ErrDuplicateRegion = errors.New("replicating there would double every count")

const (
	checkInterval = 5 * time.Second
	markerTTL     = 10 * time.Minute
	localMarker   = "the local Redis"
)

type identityState uint32

const (
	identityUnknown   identityState = iota // usage is held
	identityDistinct                       // usage is delivered
	identityDuplicate                      // usage is discarded
)

func (r *region) getIdentity() identityState { return identityState(r.identity.Load()) }

// runIdentityChecks repeats the check, since a name can come to resolve to another server. It also
// keeps the status current while no usage is delivered.
func (r *region) runIdentityChecks(ctx context.Context) {
	for isFirst := true; ; isFirst = false {
		err := r.checkIdentity(ctx)
		if ctx.Err() != nil {
			return
		}
		interval := checkInterval
		switch {
		case err == nil:
			r.identity.Store(uint32(identityDistinct))
		case errors.Is(err, ErrDuplicateRegion):
			r.identity.Store(uint32(identityDuplicate))
		default:
			interval = flusher.RetryDelay
		}
		if r.setError(&r.checkErr, err); isFirst {
			close(r.firstChecked)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

// checkIdentity compares servers by their contents, since one server can have many addresses. This
// instance writes one key to every Redis, locally first; a region that finds another's value is a duplicate.
func (r *region) checkIdentity(ctx context.Context) error {
	key, marker := r.config.Prefix+":{#}region:"+r.instanceID, fmt.Sprintf("the Redis of region %q", r.name)
	process := func(client redis.UniversalClient, cmd redis.Cmder) error {
		return redisnode.Process(ctx, client, key, r.config.Timeout, cmd)
	}
	// A local outage does not stop replication to a region that is known to be distinct.
	err := process(r.config.Local, redis.NewStatusCmd(ctx, "set", key, localMarker, "px", markerTTL.Milliseconds()))
	if err != nil && r.getIdentity() != identityDistinct {
		return fmt.Errorf("writing %s to the local Redis, to verify that the region is another server: %w", key, err)
	}

	client := r.config.Regions[r.name]
	err = process(client, redis.NewStatusCmd(ctx, "set", key, marker, "px", markerTTL.Milliseconds(), "nx"))
	if !errors.Is(err, redis.Nil) {
		return err
	}
	values := redis.NewStringSliceCmd(ctx, "mget", key)
	if err := process(client, values); err != nil {
		return err
	}
	if found := values.Val(); len(found) == 1 && found[0] != "" && found[0] != marker {
		return fmt.Errorf("region %q is %s: %w", r.name, found[0], ErrDuplicateRegion)
	}
	return process(client, redis.NewIntCmd(ctx, "pexpire", key, markerTTL.Milliseconds()))
}
