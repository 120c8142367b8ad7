package redistest

import (
	"context"
	_ "embed"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed virtual_clock.lua
var virtualClockShim string

// A VirtualClock changes only when it is set. As a go-redis hook it runs every script on a real
// Redis behind virtual_clock.lua, so that TIME and expiry follow it.
type VirtualClock struct {
	micros atomic.Int64
	hashes sync.Map // of a script, to that of the script behind the shim
}

// Now returns the time that was last set.
func (c *VirtualClock) Now() time.Time { return time.UnixMicro(c.micros.Load()) }

// Set sets the time, with microsecond precision.
func (c *VirtualClock) Set(now time.Time) { c.micros.Store(now.UnixMicro()) }

// Advance adds duration, which may be negative, to the time.
func (c *VirtualClock) Advance(duration time.Duration) { c.micros.Add(duration.Microseconds()) }

// DialHook implements [redis.Hook].
func (c *VirtualClock) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements [redis.Hook].
func (c *VirtualClock) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer c.correct(cmd)
		return next(ctx, c.rewrite(cmd))
	}
}

// ProcessPipelineHook implements [redis.Hook].
func (c *VirtualClock) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		rewritten := make([]redis.Cmder, len(cmds))
		for i, cmd := range cmds {
			rewritten[i] = c.rewrite(cmd)
			defer c.correct(cmd)
		}
		return next(ctx, rewritten)
	}
}

func (c *VirtualClock) correct(cmd redis.Cmder) {
	if clock, ok := cmd.(*redis.TimeCmd); ok {
		clock.SetVal(c.Now())
	}
}

type rewrittenCmd struct {
	redis.Cmder
	args []any
}

func (r rewrittenCmd) Args() []any { return r.args }

func (c *VirtualClock) rewrite(cmd redis.Cmder) redis.Cmder {
	if !strings.HasPrefix(cmd.Name(), "eval") {
		return cmd
	}
	args := append(slices.Clone(cmd.Args()), c.micros.Load())
	if strings.HasPrefix(cmd.Name(), "evalsha") {
		args[1] = strings.Repeat("0", 40) // NOSCRIPT makes the caller send the source
		if hash, known := c.hashes.Load(cmd.Args()[1]); known {
			args[1] = hash
		}
	} else {
		source := args[1].(string)
		args[1] = virtualClockShim + source
		c.hashes.Store(redis.NewScript(source).Hash(), redis.NewScript(virtualClockShim+source).Hash())
	}
	return rewrittenCmd{cmd, args}
}
