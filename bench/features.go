//go:build !baseline

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/netip"
	"strings"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
	"github.com/ratelimit/ratelimit/metrics"
	"github.com/ratelimit/ratelimit/otelratelimit"
)

// newVariant returns a token bucket with one feature added by customize, which may be nil.
func newVariant(name string, customize func(*ourLimiter) error) implementation {
	return implementation{name: name, class: classOurs, open: newOpenFunc(tokenBucket, customization{afterNew: customize})}
}

func newPolicyVariant(name string, customize func(*ratelimit.Policy, *ourLimiter)) implementation {
	return newVariant(name, func(l *ourLimiter) error {
		customize(&l.policies[0], l)
		return nil
	})
}

func markRefundsAll(impl implementation) implementation {
	impl.refundsAll = true
	return impl
}

var directFeatures = []implementation{
	newVariant("plain", nil),
	newPolicyVariant("warning", func(p *ratelimit.Policy, _ *ourLimiter) { p.WarnAt = 0.001 }),
	newPolicyVariant("escalating-ban", func(p *ratelimit.Policy, _ *ourLimiter) {
		p.Ban = algorithms.Escalation{After: 10, Within: time.Minute, For: time.Hour}
	}),
	newPolicyVariant("with-shadow-policy", func(p *ratelimit.Policy, l *ourLimiter) {
		l.policies = append(l.policies, ratelimit.Policy{Name: "try", Limit: p.Limit, Shadow: true})
	}),
	newPolicyVariant("monthly-quota", func(p *ratelimit.Policy, l *ourLimiter) { p.Limit = algorithms.Monthly(l.config.limit, "UTC") }),
	markRefundsAll(newPolicyVariant("in-flight+release", func(p *ratelimit.Policy, l *ourLimiter) {
		p.Limit, l.call = algorithms.InFlight(l.config.limit), callReserve
	})),
	newPolicyVariant("reserve+settle", func(_ *ratelimit.Policy, l *ourLimiter) { l.call = newSettleCall(2, 1) }),
	newPolicyVariant("wait", func(_ *ratelimit.Policy, l *ourLimiter) { l.call = callWait }),
	newPolicyVariant("1-kB-secret-keys", func(_ *ratelimit.Policy, l *ourLimiter) {
		padding := strings.Repeat("k", 1000)
		l.newKey = func(id string) keyfuncs.Key { return keyfuncs.SecretKey(padding + id) }
	}),
	newVariant("20k-overrides-and-bans", storeOverridesAndBans),
	newVariant("5000-distinct-limits", useDistinctLimits),
}

var httpFeatures = []implementation{
	newVariant("plain", nil),
	newVariant("metrics+page", addMetricsAndPage),
	newVariant("opentelemetry", addOpenTelemetry),
	newVariant("enforcer", useEnforcer),
	markRefundsAll(newPolicyVariant("refund-always", func(p *ratelimit.Policy, l *ourLimiter) {
		p.RefundIf, l.call = func(status int) bool { return status == http.StatusOK }, newSettleCall(1, 0)
	})),
}

var rangeBanVariants = []implementation{newVariant("1-range", banRanges(1)), newVariant("100k-ranges", banRanges(100_000))}

var localVariants = []implementation{
	headersOnly,
	markInMemory(newVariant("in-memory", nil))[0],
	newPolicyVariant("sync-1s", func(p *ratelimit.Policy, _ *ourLimiter) { p.Sync = time.Second }),
}

func newSettleCall(estimate, cost int) func(context.Context, *ourLimiter, keyfuncs.Key) (ratelimit.Decision, error) {
	return func(ctx context.Context, l *ourLimiter, key keyfuncs.Key) (ratelimit.Decision, error) {
		if ctx == verificationContext {
			return callCheck(ctx, l, key)
		}
		reservation, err := l.rl.Reserve(ctx, ratelimit.Claim{Policy: l.policies[0], Key: key, Cost: estimate})
		if err == nil {
			err = reservation.Settle(l.policies[0].Name, cost)
		}
		return reservation.Decision, err
	}
}

func callWait(ctx context.Context, l *ourLimiter, key keyfuncs.Key) (ratelimit.Decision, error) {
	reservation, err := l.rl.Wait(ctx, ratelimit.Claim{Policy: l.policies[0], Key: key})
	return reservation.Decision, err
}

// storeRules calls store for each index below ruleCount. The verifier's instance needs no rules.
func (l *ourLimiter) storeRules(ruleCount int, store func(index int) error) error {
	const goroutineCount = 32
	if l.config.verifying {
		return nil
	}
	return runConcurrently(goroutineCount, func(firstIndex int) error {
		for i := firstIndex; i < capCount(ruleCount, l.config.maxClients); i += goroutineCount {
			if err := store(i); err != nil {
				return err
			}
		}
		return nil
	})
}

func storeOverridesAndBans(l *ourLimiter) error {
	return l.storeRules(20_000, func(i int) error {
		key := keyfuncs.UserKey(fmt.Sprint("other", i))
		if i%2 == 0 {
			return l.rl.Ban(context.Background(), ratelimit.Ban{Key: key})
		}
		return l.rl.SetOverride(context.Background(), ratelimit.Override{Key: key, Tier: "pro"})
	})
}

func addMetricsAndPage(l *ourLimiter) error {
	metrics.New(l.rl, nil)
	page := admin.New(l.rl, admin.Options{Authorize: admin.Loopback(), Policies: func() []ratelimit.Policy { return l.policies }})
	l.addCleanup(func() { page.Close() })
	return nil
}

var limitSeed = maphash.MakeSeed()

// useDistinctLimits assigns each client one of 5,000 limits. None refills faster than the verifier's quota.
func useDistinctLimits(l *ourLimiter) error {
	limits := make([]algorithms.Limit, 5_000)
	for i := range limits {
		limits[i] = algorithms.TokenBucket(l.config.limit+i, year)
	}
	l.call = func(ctx context.Context, l *ourLimiter, key keyfuncs.Key) (ratelimit.Decision, error) {
		limit := limits[maphash.Comparable(limitSeed, key)%uint64(len(limits))]
		return l.rl.Check(ctx, ratelimit.Claim{Policy: l.policies[0], Key: key, Limit: limit})
	}
	return nil
}

// banRanges bans ranges of five sizes. Each client is an IP address between two of them.
func banRanges(rangeCount int) func(*ourLimiter) error {
	getAddr := func(index int, lastByte uint32) netip.Addr {
		var bytes [4]byte
		binary.BigEndian.PutUint32(bytes[:], 11<<24+uint32(index)<<8+lastByte)
		return netip.AddrFrom4(bytes)
	}
	return func(l *ourLimiter) error {
		l.newKey = func(id string) keyfuncs.Key {
			clientIndex, _ := parseClientIndex(id)
			return keyfuncs.IPKey(getAddr(clientIndex, 200))
		}
		err := l.storeRules(rangeCount, func(i int) error {
			return l.rl.Ban(context.Background(), ratelimit.Ban{Key: keyfuncs.PrefixKey(netip.PrefixFrom(getAddr(i, 0), 25+i%5))})
		})
		if err != nil {
			return err
		}
		d, err := l.rl.Allow(context.Background(), l.policies[0], keyfuncs.IPKey(getAddr(0, 1)))
		if err == nil && d.Allowed && !l.config.verifying {
			return errors.New("an IP address in a banned range was admitted")
		}
		return err
	}
}

func addOpenTelemetry(l *ourLimiter) error {
	reader := sdkmetric.NewManualReader()
	stop, err := otelratelimit.Instrument(l.rl, &otelratelimit.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	if err != nil {
		return err
	}
	l.addCleanup(stop)
	var collected metricdata.ResourceMetrics
	_, err = l.decide(context.Background(), "probe")
	if err = errors.Join(err, reader.Collect(context.Background(), &collected)); err == nil && len(collected.ScopeMetrics) == 0 {
		return errors.New("the OpenTelemetry reader collected no metrics")
	}
	return err
}

// useEnforcer applies the policies as a framework's adapter does.
func useEnforcer(l *ourLimiter) error {
	enforcer, err := l.rl.NewEnforcer(l.policies...)
	l.middleware = func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r, finish, allowed := enforcer.Admit(w, r); allowed {
				next.ServeHTTP(w, r)
				finish(http.StatusOK)
			}
		})
	}
	return err
}
