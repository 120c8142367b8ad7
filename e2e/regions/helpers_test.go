package regions

import (
	"log/slog"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	regionCount       = 3
	instanceCount     = 2 * regionCount // instance i is in region i%regionCount
	partitionedRegion = 1
	syncInterval      = 100 * time.Millisecond
	maxRoundTrip      = 160 * time.Millisecond
	// year is a window in which no unit expires during a test.
	year = 366 * 24 * time.Hour
)

var (
	regionNames = [regionCount]string{"us", "eu", "asia"} // the last is a Cluster
	// roundTrips[i] is the round-trip time between the two regions other than i.
	roundTrips = [regionCount]time.Duration{maxRoundTrip, 100 * time.Millisecond, 40 * time.Millisecond}
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints each failed dial
	os.Exit(m.Run())
}

type deployment struct {
	instances [instanceCount]*ratelimit.Limiter
	links     [regionCount]*link // indexed like roundTrips
}

// startDeployment returns once every instance has delivered usage to every other region.
func startDeployment(t *testing.T, maxKeys int) *deployment {
	addresses := [regionCount][]string{{redistest.Start(t).Addr}, {redistest.Start(t).Addr}, redistest.StartCluster(t, 3, 0).Addrs}
	d := new(deployment)
	for i := range d.links {
		d.links[i] = &link{t: t, oneWayDelay: roundTrips[i] / 2, proxyAddresses: map[string]string{}}
		for _, address := range slices.Concat(addresses[:]...) {
			d.links[i].addServer(address)
		}
	}
	connect := func(from, to int) redis.UniversalClient {
		// Small buffers keep the connection pools from dominating the heap.
		options := &redis.UniversalOptions{Addrs: addresses[to], ReadBufferSize: 4096, WriteBufferSize: 4096}
		if from != to {
			options.Dialer = d.links[regionCount-from-to].dial
		}
		client := redis.NewUniversalClient(options)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	for i := range d.instances {
		local, regions := i%regionCount, map[string]redis.UniversalClient{}
		for other, name := range regionNames {
			if other != local {
				regions[name] = connect(local, other)
			}
		}
		// The timeout is long enough that no local request fails on a loaded machine.
		d.instances[i] = ratelimit.New(connect(local, local), &ratelimit.Options{
			Regions: regions, MaxKeys: maxKeys, Timeout: 3 * time.Second, Logger: slog.New(slog.DiscardHandler),
		})
		t.Cleanup(func() { _ = d.instances[i].Close() })
	}
	warmUp := newPolicy("warm-up", algorithms.FixedWindow(1e6, year))
	runAtRate(100, 1500*time.Millisecond, func(n int) {
		d.isAdmitted(t, n, ratelimit.Claim{Policy: warmUp, Key: newUserKey(n)})
	})
	d.waitUntilReplicated(t)
	return d
}

func newPolicy(name string, limit algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: name, Limit: limit, OnFailure: ratelimit.FailClosed}
}

// listPolicies returns a policy for each algorithm that admits limit units at once.
func listPolicies(limit int) (policies []ratelimit.Policy) {
	for name, rateLimit := range map[string]algorithms.Limit{
		"fixed-window": algorithms.FixedWindow(limit, year), "sliding-log": algorithms.SlidingLog(limit, year),
		"sliding-window": algorithms.SlidingWindow(limit, year), "token-bucket": algorithms.TokenBucket(limit, year),
		"leaky-bucket": algorithms.LeakyBucket(limit, year).WithQueue(limit - 1), "calendar": algorithms.Monthly(limit, "UTC"),
	} {
		policies = append(policies, newPolicy(name, rateLimit))
	}
	return policies
}

// isAdmitted sends claim to instance n%instanceCount. Reserve does not wait for a leaky bucket's delay.
func (d *deployment) isAdmitted(t *testing.T, n int, claim ratelimit.Claim) bool {
	reservation, err := d.instances[n%instanceCount].Reserve(t.Context(), claim)
	if err != nil {
		t.Error(err)
		return false
	}
	return reservation.Allowed
}

func (d *deployment) inspect(t *testing.T, region int, policy ratelimit.Policy, key keyfuncs.Key) ratelimit.ClientStatus {
	t.Helper()
	status, err := d.instances[region].Inspect(t.Context(), ratelimit.Claim{Policy: policy, Key: key})
	requireNoError(t, err)
	return status
}

func (d *deployment) expectUsed(t *testing.T, policy ratelimit.Policy, key keyfuncs.Key, expected int) {
	t.Helper()
	for region, name := range regionNames {
		if used := d.inspect(t, region, policy, key).Used; used != expected {
			t.Errorf("%s, %v, region %s: used = %d, expected %d", policy.Name, key, name, used, expected)
		}
	}
}

func (d *deployment) listStatuses() (statuses []ratelimit.RegionStatus) {
	for _, instance := range d.instances {
		statuses = append(statuses, instance.RegionStatuses()...)
	}
	return statuses
}

func (d *deployment) waitUntilReplicated(t *testing.T) {
	t.Helper()
	waitUntil(t, "no region has a backlog", func() bool {
		return !slices.ContainsFunc(d.listStatuses(), func(status ratelimit.RegionStatus) bool { return status.Backlog > 0 })
	})
}

// setPartitioned cuts or restores both links of partitionedRegion.
func (d *deployment) setPartitioned(isPartitioned bool) {
	for i, l := range d.links {
		l.isPartitioned.Store(isPartitioned && i != partitionedRegion)
	}
}

func waitUntil(t *testing.T, description string, isSatisfied func() bool) {
	t.Helper()
	const timeout = time.Minute
	for deadline := time.Now().Add(timeout); !isSatisfied(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timeout after %v waiting until %s", timeout, description)
		}
	}
}

// runAtRate calls send with 0, 1, 2 and so on, perSecond times a second or, on a slow machine, less.
func runAtRate(perSecond int, duration time.Duration, send func(n int)) {
	startTime, interval := time.Now(), time.Second/time.Duration(perSecond)
	for n := 0; time.Since(startTime) < duration; n++ {
		time.Sleep(time.Until(startTime.Add(time.Duration(n) * interval)))
		send(n)
	}
}

func newUserKey(n int) keyfuncs.Key { return keyfuncs.UserKey(strconv.Itoa(n)) }

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
