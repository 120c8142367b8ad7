package regions

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

func getHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties each sync.Pool
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Each request charges one of the tracked clients, and a new client with a much lower utilization.
// The new clients exceed MaxKeys, so their usage is dropped, and none of the tracked clients' may be.
func TestPartition(t *testing.T) {
	const (
		maxKeys, trackedCount, requestsPerSecond = 200, 7, 600
		maxUnconfirmed                           = 2000    // counters in deliveries whose replies were lost
		maxHeapGrowth                            = 8 << 20 // in the last 20 s, by which time the tables are full
	)
	d, policies := startDeployment(t, maxKeys), listPolicies(2000)
	var singleUseClaims []ratelimit.Claim // several, so that a leak would exceed the connection pools' growth
	for _, name := range []string{"a", "b", "c", "d"} {
		singleUseClaims = append(singleUseClaims, ratelimit.Claim{Policy: newPolicy(name, algorithms.FixedWindow(1e6, year))})
	}
	usage, clientID := make([][trackedCount]int, len(policies)), 0
	runLoad := func(duration time.Duration) (median, p99 time.Duration) {
		var latencies []time.Duration
		runAtRate(requestsPerSecond, duration, func(n int) {
			clientID++
			policyIndex, client := n/instanceCount%len(policies), n%trackedCount
			startTime := time.Now()
			if d.isAdmitted(t, n, ratelimit.Claim{Policy: policies[policyIndex], Key: newUserKey(client)}) {
				usage[policyIndex][client]++
			}
			latencies = append(latencies, time.Since(startTime))
			for i := range singleUseClaims {
				singleUseClaims[i].Key = newUserKey(clientID)
			}
			_, err := d.instances[n%instanceCount].Check(t.Context(), singleUseClaims...)
			requireNoError(t, err)
		})
		slices.Sort(latencies)
		return latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	}

	medianBefore, p99Before := runLoad(3 * time.Second)
	var group sync.WaitGroup
	group.Go(func() { // under load, so that some deliveries lose their replies
		time.Sleep(time.Second)
		d.setPartitioned(true)
	})
	runLoad(11 * time.Second)
	group.Wait()
	heapBytes := getHeapBytes()
	median, p99 := runLoad(20 * time.Second)
	heapGrowth := getHeapBytes() - heapBytes
	t.Logf("median latency %v before, %v during; p99 %v before, %v during; heap growth %d bytes", medianBefore, median, p99Before, p99, heapGrowth)
	if median > 2*medianBefore+5*time.Millisecond {
		t.Errorf("median latency = %v during the partition, %v before it", median, medianBefore)
	}
	if heapGrowth > maxHeapGrowth {
		t.Errorf("the heap grew by %d bytes, expected at most %d", heapGrowth, maxHeapGrowth)
	}
	for i, instance := range d.instances {
		for _, status := range instance.RegionStatuses() {
			isCut := i%regionCount == partitionedRegion || status.Name == regionNames[partitionedRegion]
			if isCut && (status.Err == nil || status.Lag < 25*time.Second || status.Dropped == 0 || status.Backlog > maxKeys+maxUnconfirmed) || !isCut && status.Dropped != 0 {
				t.Errorf("instance %d, link cut = %t: unexpected status %+v", i, isCut, status)
			}
		}
	}

	d.setPartitioned(false)
	repairTime := time.Now()
	d.waitUntilReplicated(t)
	t.Logf("backlog delivered %v after the partition", time.Since(repairTime))
	for policyIndex, policy := range policies {
		for client, expected := range usage[policyIndex] {
			d.expectUsed(t, policy, newUserKey(client), expected)
		}
	}
}
