package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
)

// verificationContext marks the verifier's own requests.
var verificationContext = context.WithoutCancel(context.Background())

const maxSampleSize = 128

// A verifier names a trial's clients and counts the admissions of a sample, to compare with the limiter's counters.
type verifier struct {
	ids        []string
	quota      quota
	startTime  time.Time
	sampleMask int // a client is in the sample if its index has none of these bits
	sample     []clientCounts
	tolerance  int // charges per client that the verifier cannot have observed
}

type clientCounts struct {
	admitted    atomic.Int64
	unconfirmed atomic.Int64 // requests without a result, which may have been charged
}

func newVerifier(implementationIndex, clientCount int, q quota) *verifier {
	v := &verifier{ids: make([]string, clientCount), quota: q, startTime: time.Now()}
	for i := range v.ids {
		v.ids[i] = fmt.Sprintf("%c%07d", 'a'+implementationIndex, i)
	}
	for clientCount > maxSampleSize*(v.sampleMask+1) {
		v.sampleMask = v.sampleMask<<1 | 1
	}
	v.sample = make([]clientCounts, (clientCount+v.sampleMask)/(v.sampleMask+1))
	return v
}

// getCounts returns nil for a client outside the sample.
func (v *verifier) getCounts(clientIndex int) *clientCounts {
	if clientIndex&v.sampleMask != 0 {
		return nil
	}
	return &v.sample[clientIndex/(v.sampleMask+1)]
}

func (v *verifier) getCountsByID(id string) *clientCounts {
	clientIndex, ok := parseClientIndex(id)
	if !ok || clientIndex >= len(v.ids) {
		return nil
	}
	return v.getCounts(clientIndex)
}

func parseClientIndex(id string) (int, bool) {
	clientIndex, err := strconv.Atoi(id[min(1, len(id)):])
	return clientIndex, err == nil && clientIndex >= 0
}

// verifyCounters makes one more request for each sampled client and compares the usage that the limiter reports.
func (v *verifier) verifyCounters(decide decideFunc) error {
	for i := range v.sample {
		id, counts := v.ids[i*(v.sampleMask+1)], &v.sample[i]
		admitted := int(counts.admitted.Load())
		d, err := decide(verificationContext, id)
		if err != nil {
			return fmt.Errorf("verification: %w", err)
		}
		if d.allowed {
			admitted++
		}
		now, used := time.Now(), d.limit-d.remaining
		refilled := int(float64(v.quota.limit) * float64(now.Sub(v.startTime)) / float64(v.quota.window))
		rounding := admitted / 100_000 // redis_rate sums floating-point times
		if used >= admitted-refilled-rounding && used <= admitted+int(counts.unconfirmed.Load())+v.tolerance+rounding {
			continue
		}
		if window := v.quota.window.Milliseconds(); now.UnixMilli()/window != v.startTime.UnixMilli()/window {
			return errors.New("a window ended during the row, so its counters cannot be verified; run it again")
		}
		return fmt.Errorf("miscount: client %s was admitted %d times, but its counter is %d", id, admitted, used)
	}
	return nil
}
