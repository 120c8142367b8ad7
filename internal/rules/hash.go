package rules

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/glob"
	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/lua"
)

// These keep each command well under 2 ms of Redis's time.
const (
	fieldsPerCall     = 500
	operationsPerCall = 40
)

// An action selects a branch of lua/rules.lua, which documents each.
type action string

const (
	actionPut        action = "put"
	actionPutUntil   action = "put-until"
	actionRemove     action = "remove"
	actionExpire     action = "expire"
	actionRequire    action = "require"
	actionWrite      action = "write"
	actionInvalidate action = "invalidate"
)

// conflictReply is the script's reply when an actionRequire fails.
const conflictReply = -1

var errConflict = errors.New("the rules changed concurrently")

type operation struct {
	action       action
	field, value string
	number       int64 // a TTL, a time or a sequence number, according to action
}

// A hash sends commands to the Redis hash that stores the rules, and tracks that server's clock.
type hash struct {
	client  redis.UniversalClient
	key     string
	timeout time.Duration // Options.Timeout

	startTime         time.Time
	serverStartMillis atomic.Int64 // the server's time at startTime
	lastReplyMillis   atomic.Int64 // the server's time in the last reply of the script
}

func newHash(client redis.UniversalClient, key string, timeout time.Duration) *hash {
	h := &hash{client: client, key: key, timeout: timeout, startTime: time.Now()}
	h.serverStartMillis.Store(h.startTime.UnixMilli())
	return h
}

// now estimates the server's time. Before the first script call it is the local time.
func (h *hash) now() time.Time {
	return time.UnixMilli(h.serverStartMillis.Load()).Add(time.Since(h.startTime))
}

// syncClock reads the server's time, unless it was read within half a polling interval.
func (h *hash) syncClock(ctx context.Context, timeout time.Duration) error {
	if h.now().UnixMilli()-h.lastReplyMillis.Load() <= pollInterval.Milliseconds()/2 {
		return nil
	}
	return h.runScript(ctx, timeout)
}

// backgroundTimeout bounds the calls that no request waits for.
func (h *hash) backgroundTimeout() time.Duration { return max(h.timeout, time.Second) }

// process sends cmd to the hash's master, since replicas may differ from one call to the next.
func (h *hash) process(ctx context.Context, timeout time.Duration, cmd redis.Cmder) (err error) {
	defer func() {
		if value := recover(); value != nil { // from a hook of the user's client
			err = fmt.Errorf("panic in a call to Redis: %v", value)
		}
	}()
	if deadline, found := ctx.Deadline(); found {
		timeout = max(min(timeout, time.Until(deadline)), time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return redisnode.Process(ctx, h.client, h.key, timeout, cmd)
}

// getFields returns one value per field, "" for a missing one. It reads them in order.
func (h *hash) getFields(ctx context.Context, timeout time.Duration, fields ...string) ([]string, error) {
	values := make([]string, len(fields))
	for start := 0; start < len(fields); start += fieldsPerCall {
		args := []any{"hmget", h.key}
		for _, field := range fields[start:min(start+fieldsPerCall, len(fields))] {
			args = append(args, field)
		}
		cmd := redis.NewStringSliceCmd(ctx, args...)
		if err := h.process(ctx, timeout, cmd); err != nil {
			return nil, err
		}
		copy(values[start:], cmd.Val())
	}
	return values, nil
}

// scanInto adds the rules whose field starts with fieldPrefix to c. onPage may be nil.
func (h *hash) scanInto(ctx context.Context, c *cache, fieldPrefix string, onPage func()) error {
	limits, pattern := decoder{}, glob.Escape(fieldPrefix)+"*"
	for cursor, hasMore := uint64(0), true; hasMore; hasMore = cursor != 0 {
		cmd := redis.NewScanCmd(ctx, nil, "hscan", h.key, cursor, "match", pattern, "count", fieldsPerCall)
		if err := h.process(ctx, h.backgroundTimeout(), cmd); err != nil {
			return err
		}
		var page []string
		page, cursor = cmd.Val()
		for i := 0; i+1 < len(page); i += 2 {
			c.setEncoded(limits, page[i], page[i+1])
		}
		if onPage != nil {
			onPage()
		}
	}
	return nil
}

// setEncoded makes c agree with one field of the hash. It ignores a field that is not a rule's.
func (c *cache) setEncoded(limits decoder, field, value string) {
	if id, ok := decodeField(field); ok {
		c.set(id, limits.decodeRule(id, field, value))
	}
}

// runScript applies operations atomically, and updates the estimate of the server's clock.
func (h *hash) runScript(ctx context.Context, timeout time.Duration, operations ...operation) error {
	args := []any{"eval", lua.Rules(), 1, h.key}
	for _, op := range operations {
		args = append(args, string(op.action), op.field, op.value, op.number)
	}
	cmd := redis.NewIntCmd(ctx, args...)
	if err := h.process(ctx, timeout, cmd); err != nil {
		return err
	}
	if cmd.Val() == conflictReply {
		return errConflict
	}
	h.lastReplyMillis.Store(cmd.Val())
	h.serverStartMillis.Store(cmd.Val() - time.Since(h.startTime).Milliseconds())
	return nil
}

// write applies any number of operations. The error wraps ErrUnconfirmed unless none was applied.
func (h *hash) write(ctx context.Context, operations []operation) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	isPartlyApplied := false
	for chunk := range slices.Chunk(operations, operationsPerCall) {
		if err := h.runScript(ctx, h.backgroundTimeout(), chunk...); err != nil {
			if isPartlyApplied || !isErrorReply(err) && !isUnsent(err) {
				return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
			}
			return err
		}
		isPartlyApplied = true
	}
	return nil
}

// isErrorReply reports whether Redis received a command and rejected it.
func isErrorReply(err error) bool {
	_, isReply := errors.AsType[redis.Error](err)
	return isReply
}

// isUnsent reports whether a command failed before it was written to a connection.
func isUnsent(err error) bool {
	netErr, isNetErr := errors.AsType[*net.OpError](err)
	return isNetErr && netErr.Op == "dial" || errors.Is(err, redis.ErrClosed) || errors.Is(err, redis.ErrPoolTimeout)
}
