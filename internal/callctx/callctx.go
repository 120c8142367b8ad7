// Package callctx lets package otelratelimit adjust the context of the limiter's calls to Redis,
// without the core importing OpenTelemetry.
package callctx

import (
	"context"
	"sync/atomic"
)

var decorator atomic.Pointer[func(context.Context) context.Context]

// SetDecorator makes Decorate call decorate, for every limiter in the process.
func SetDecorator(decorate func(context.Context) context.Context) { decorator.Store(&decorate) }

// Decorate returns the context to pass to go-redis in place of ctx.
func Decorate(ctx context.Context) context.Context {
	if decorate := decorator.Load(); decorate != nil {
		return (*decorate)(ctx)
	}
	return ctx
}
