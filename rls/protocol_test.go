package main

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
)

// The windows are a year long, so that none ends during a test.
const basicConfig = `
domain: shop
descriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 10}}
  - {key: ip, rate_limit: {unit: year, requests_per_unit: 2}}
`

func TestMatching(t *testing.T) {
	forEachTransport(t, `
domain: shop
descriptors:
  - {key: path, rate_limit: {unit: year, requests_per_unit: 10}, descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 11}}]}
  - {key: path, value: /a*, rate_limit: {unit: year, requests_per_unit: 20}}
  - {key: path, value: /a*b*c, rate_limit: {unit: year, requests_per_unit: 30}}
  - {key: path, value: "*x*y", rate_limit: {unit: year, requests_per_unit: 40}}
  - {key: path, value: /abc, rate_limit: {unit: year, requests_per_unit: 50}}
  - {key: file, value: img/*, share_threshold: true, descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 60}}]}
  - {key: a, descriptors: [{key: b, rate_limit: {unit: year, requests_per_unit: 70}}]}
  - {key: a_b, value: c, rate_limit: {unit: year, requests_per_unit: 80}}
`, func(f *fleet) {
		f.expect("path=/abc; path=/a-b-c; path=/x/y; path=/other; path=", "OK: OK 49/50, OK 19/20, OK 39/40, OK 9/10, OK 9/10")
		f.expect("path=/a-b-c; path=/another", "OK: OK 18/20, OK 19/20")

		// Only the last entry's depth applies, and there is no backtracking from /abc to the bare key.
		f.expect("path=/other user=1; path=/abc user=1; path=/other user=1 extra=1; a=1", "OK: OK 10/11, OK 0, OK 0, OK 0")
		f.expect("user=1 path=/other; unknown=1; ", "OK: OK 0, OK 0, OK 0")

		f.expect("file=img/1 user=1", "OK: OK 59/60")
		f.expect("file=img/2 user=1; file=img/2 user=2", "OK: OK 58/60, OK 59/60")

		// Each pair is equal when its keys and values are joined with "_".
		f.expect("a=1_b_2 b=3; a=1 b=2_b_3", "OK: OK 69/70, OK 69/70")
		f.expect("a_b=c; a=b_c", "OK: OK 79/80, OK 0")

		request := newRequest("path=/abc")
		request.Domain = "unknown"
		f.expectRequest(request, "OK: OK 0")
	})
}

func TestCharging_Always(t *testing.T) {
	forEachTransport(t, basicConfig, func(f *fleet) {
		f.expect("user=1; ip=1", "OK: OK 9/10, OK 1/2")
		f.expect("user=1; ip=1", "OK: OK 8/10, OK 0/2")
		f.expect("user=1; ip=1", "OVER: OK 7/10, OVER 0/2")
		f.expect("user=1; user=1", "OK: OK 6/10, OK 5/10")

		request := newRequest("user=2; user=3 x1; user=4 x0")
		request.HitsAddend = 4
		f.expectRequest(request, "OK: OK 6/10, OK 9/10, OK 10/10")

		// A cost past the limit is charged, and a refund stops at 0.
		f.expect("user=2 x9", "OVER: OVER 0/10")
		f.expect("user=2 x0", "OVER: OVER 0/10")
		f.expect("user=2 x-5", "OK: OK 2/10")
		f.expect("user=2 x-100", "OK: OK 10/10")
		f.expect("user=2", "OK: OK 9/10")

		f.expect("user=5 x10", "OK: OK 0/10")
		f.expect("user=5 x0", "OK: OK 0/10")
		f.expect("user=6 x18446744073709551615", "OVER: OVER 0/10")
		f.expect("user=6", "OVER: OVER 0/10")
	})
}

func TestCharging_AllOrNothing(t *testing.T) {
	forEachTransport(t, basicConfig+"charging: all_or_nothing", func(f *fleet) {
		f.expect("user=1; ip=1 x2", "OK: OK 9/10, OK 0/2")
		f.expect("user=1; ip=1", "OVER: OK 9/10, OVER 0/2")
		f.expect("user=1 x10", "OVER: OVER 0/10")
		f.expect("user=1 x0; ip=1 x-1; user=2", "OK: OK 9/10, OK 1/2, OK 9/10")
		// The other server may have cached its refusal, for up to a second.
		waitUntil(f.t, "the refund is usable", func() bool { return formatResponse(f.send(newRequest("ip=1"))) == "OK: OK 0/2" })

		// A repeated descriptor needs room for both costs.
		f.expect("user=3 x6; user=3 x6", "OVER: OVER 0/10, OVER 0/10")
		f.expect("user=3 x2; ip=3; user=3 x3", "OK: OK 5/10, OK 1/2, OK 5/10")
		f.expect("user=3 x18446744073709551615; user=3 x18446744073709551615", "OVER: OVER 0/10, OVER 0/10")
		f.expect("unknown=1", "OK: OK 0")
	})
}

func TestCharging_IsExactUnderConcurrency(t *testing.T) {
	for _, charging := range []string{"always", "all_or_nothing"} {
		f := startFleet(t, "{domain: shop, charging: "+charging+", descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 200}}]}")
		var admittedCount atomic.Int64
		var callers sync.WaitGroup
		for i := range 32 {
			callers.Go(func() {
				for range 20 {
					if f.servers[i%2].callGRPC(t, newRequest("user=1")).OverallCode == rlsv3.RateLimitResponse_OK {
						admittedCount.Add(1)
					}
				}
			})
		}
		if callers.Wait(); admittedCount.Load() != 200 {
			t.Errorf("%s: admitted %d, expected 200", charging, admittedCount.Load())
		}
	}
}

func TestRuleFields(t *testing.T) {
	forEachTransport(t, `
domain: shop
descriptors:
  - {key: blocked, rate_limit: {unit: year, requests_per_unit: 0}}
  - {key: free, rate_limit: {unlimited: true, replaces: [name: basic]}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 2}}
  - {key: user, rate_limit: {name: basic, unit: year, requests_per_unit: 5}}
  - {key: pro, rate_limit: {unit: year, requests_per_unit: 50, replaces: [name: basic, name: absent]}}
  - {key: model, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
`, func(f *fleet) {
		f.expect("blocked=1", "OVER: OVER 0/0")
		f.expect("free=1", "OK: OK 4294967295")
		for _, remaining := range []int{1, 0, 0} {
			f.expect("trial=1", fmt.Sprintf("OK: OK %d/2", remaining))
		}

		f.expect("user=1; pro=1", "OK: OK 0, OK 49/50")
		f.expect("free=1; user=1", "OK: OK 4294967295, OK 0")
		if name := f.expect("user=1", "OK: OK 4/5").Statuses[0].CurrentLimit.GetName(); name != "basic" {
			f.t.Errorf("current_limit.name is %q", name)
		}

		f.expect("model=a", "OK: OK 0/1")
		f.expect("model=a; model=b", "OK: OVER 0/1, OK 0/1")
		f.expect("model=a; model=b; user=2", "OVER: OVER 0/1, OVER 0/1, OK 4/5")
		f.expect("model=c; blocked=1", "OVER: OK 0/1, OVER 0/0")
	})
}

func TestUnits_WindowsAreAlignedToEpoch(t *testing.T) {
	const day = 86400
	secondsByUnit := map[string]int64{"second": 1, "Minute": 60, "HOUR": 3600, "day": day, "week": 7 * day, "month": 30 * day, "year": 365 * day}
	config := "domain: shop\ndescriptors:\n"
	for unit := range secondsByUnit {
		config += fmt.Sprintf("- {key: %s, rate_limit: {unit: %[1]s, requests_per_unit: 1}}\n", unit)
	}
	forEachTransport(t, config, func(f *fleet) {
		for unit, seconds := range secondsByUnit {
			for _, hits := range []string{"x0", "x1", "x1"} {
				before := time.Now().Unix()
				got := f.send(newRequest(unit + "=1 " + hits)).Statuses[0]
				isAligned := false
				for now := before; now <= time.Now().Unix(); now++ {
					isAligned = isAligned || got.DurationUntilReset.GetSeconds() == seconds-now%seconds
				}
				if !isAligned || got.CurrentLimit.GetUnit().String() != strings.ToUpper(unit) {
					f.t.Errorf("%s %s at %d: got %v", unit, hits, before, got)
				}
			}
		}
		waitUntil(f.t, "the next window begins", func() bool { return formatResponse(f.send(newRequest("second=1"))) == "OK: OK 0/1" })
	})
}

func TestDescriptorLimit_ReplacesConfiguredLimit(t *testing.T) {
	withLimit := func(descriptor string, count uint32) *rlsv3.RateLimitRequest {
		request := newRequest(descriptor)
		request.Descriptors[0].Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: count, Unit: typev3.RateLimitUnit_YEAR}
		return request
	}
	forEachTransport(t, basicConfig+"  - {key: trial, shadow_mode: true, rate_limit: {unlimited: true}}", func(f *fleet) {
		f.expect("user=1", "OK: OK 9/10")
		f.expectRequest(withLimit("user=1", 100), "OK: OK 98/100")
		f.expectRequest(withLimit("user=1", 2), "OVER: OVER 0/2")
		for _, descriptor := range []string{"unknown=1", "unknown=2", "trial=1", ""} {
			f.expectRequest(withLimit(descriptor, 1), "OK: OK 0/1")
			f.expectRequest(withLimit(descriptor, 1), "OVER: OVER 0/1")
		}
	})
}

func TestDescriptorLimit_RepeatedEntriesKeepEachLimit(t *testing.T) {
	for _, charging := range []string{"always", "all_or_nothing"} {
		f := startFleet(t, basicConfig+"charging: "+charging)
		request := newRequest("user=1; user=1")
		request.Descriptors[1].Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1, Unit: typev3.RateLimitUnit_MONTH}
		f.expectRequest(request, "OK: OK 9/10, OK 0/1")
		if response := f.send(request); response.Statuses[1].Code != rlsv3.RateLimitResponse_OVER_LIMIT {
			t.Errorf("%s: got %s, expected the second descriptor to be refused", charging, formatResponse(response))
		}
	}
}

func TestLimitField_AlgorithmsAndSeveralWindows(t *testing.T) {
	forEachTransport(t, `
domain: shop
charging: all_or_nothing
descriptors:
  - {key: bucket, rate_limit: {limit: token-bucket 2/20h}}
  - {key: log, rate_limit: {limit: [sliding-log 5/1h, sliding-log 3/1d]}}
`, func(f *fleet) {
		f.expect("bucket=1 x2", "OK: OK 0/2")
		refused := f.expect("bucket=1", "OVER: OVER 0/2").Statuses[0]
		if delay := refused.DurationUntilReset.AsDuration(); delay > 10*time.Hour || delay < 9*time.Hour || refused.CurrentLimit.Unit != 0 {
			f.t.Errorf("got %v, expected the time for one token and an unknown unit", refused)
		}
		f.expect("log=1 x3; bucket=2", "OK: OK 0/3, OK 1/2")
		if unit := f.expect("log=1", "OVER: OVER 0/3").Statuses[0].CurrentLimit.GetUnit(); unit != rlsv3.RateLimitResponse_RateLimit_DAY {
			f.t.Errorf("the unit is %v", unit)
		}
	})
}

func TestResponseOptions(t *testing.T) {
	const config = `
domain: shop
descriptors:
  - {key: a, metadata: {plan: {name: a, ids: [1]}}, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: b, metadata: {plan: {name: b, isPaid: true}}, rate_limit: {unit: year, requests_per_unit: 9}}
`
	forEachTransport(t, config, func(f *fleet) {
		if got := f.expect("a=1", "OK: OK 0/1"); got.ResponseHeadersToAdd != nil || got.DynamicMetadata != nil {
			f.t.Errorf("by default, got %v", got)
		}
	})
	forEachTransport(t, config, func(f *fleet) {
		for _, step := range []struct{ statuses, plan string }{
			{"OK: OK 0/1, OK 7/9", `{"name": "a", "ids": [1], "isPaid": true}`},
			{"OK: OVER 0/1, OK 5/9", `{"name": "b", "isPaid": true}`},
		} {
			got, expectedMetadata := f.expect("a=1; b=1 x2", step.statuses), new(structpb.Struct)
			err := protojson.Unmarshal([]byte(`{"domain": "shop", "metadata": {"plan": `+step.plan+`},
				"descriptors": [{"entries": ["a=1"]}, {"entries": ["b=1"], "hitsAddend": 2}]}`), expectedMetadata)
			if err != nil || !proto.Equal(got.DynamicMetadata, expectedMetadata) {
				f.t.Errorf("got %v, expected %v (%v)", got.DynamicMetadata, expectedMetadata, err)
			}
			var headers string
			for _, header := range got.ResponseHeadersToAdd {
				headers += header.Key + "=" + header.Value + " "
			}
			if headers != fmt.Sprintf("RateLimit-Limit=1 RateLimit-Remaining=0 RateLimit-Reset=%d ", got.Statuses[0].DurationUntilReset.Seconds) {
				f.t.Errorf("the headers are %s", headers)
			}
		}
	}, "--shadow", "--response-headers", "--dynamic-metadata")
}

func TestInvalidRequests_AreRejectedAndChargeNothing(t *testing.T) {
	f := startFleet(t, basicConfig+"  - {key: two, rate_limit: {limit: [fixed-window 1/1h, fixed-window 2/1d]}}")
	withoutUnit := newRequest("user=1")
	withoutUnit.Descriptors[0].Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1}
	for cause, request := range map[string]*rlsv3.RateLimitRequest{
		"domain must not be empty": {Descriptors: newRequest("user=1").Descriptors},
		"must have 1 to":           {Domain: "shop"},
		"64 descriptors":           newRequest(strings.Repeat("user=1;", 64)),
		"more than 32 entries":     newRequest("user=1;" + strings.Repeat("a=1 ", 33)),
		"limit.unit is UNKNOWN":    withoutUnit,
		"at most 64":               newRequest("user=1" + strings.Repeat(";two=1", 32)),
		"large":                    newRequest("user=1; ip=" + strings.Repeat("x", 1<<20)),
	} {
		_, err := rlsv3.NewRateLimitServiceClient(f.servers[0].conn).ShouldRateLimit(t.Context(), request)
		if code := status.Code(err); code != codes.InvalidArgument && code != codes.ResourceExhausted || !strings.Contains(err.Error(), cause) {
			t.Errorf("gRPC: got %v, expected %q", err, cause)
		}
		if code, body := sendHTTP(t, f.servers[0].httpURL+"/json", protojson.Format(request)); code != 400 || !strings.Contains(body, cause) {
			t.Errorf("JSON: got %d %s, expected %q", code, body, cause)
		}
	}
	for _, body := range []string{"{", `{"domain": "shop", "descriptor": []}`} {
		if code, _ := sendHTTP(t, f.servers[0].httpURL+"/json", body); code != 400 {
			t.Errorf("%s: got %d", body, code)
		}
	}
	f.expect("user=1", "OK: OK 9/10")
}

// Envoy admits a request whose call fails, so no header value may cause an error.
func TestClientControlledValues_AreCounted(t *testing.T) {
	f := startFleet(t, strings.Replace(basicConfig, "key: ip,", "key: ip, detailed_metric: true,", 1), "--dynamic-metadata")
	f.expect("ip="+strings.Repeat("x", 60<<10), "OK: OK 1/2")
	f.expect("ip="+strings.Repeat("x", 60<<10)+"y", "OK: OK 1/2")

	valid, err := proto.Marshal(newRequest("ip=caf?"))
	if err != nil {
		t.Fatal(err)
	}
	latin1 := new(emptypb.Empty) // its unknown fields are sent without validation
	latin1.ProtoReflect().SetUnknown([]byte(strings.Replace(string(valid), "?", "\xe9", 1)))
	for _, expected := range []string{"OK: OK 1/2", "OK: OK 0/2", "OVER: OVER 0/2"} {
		response := new(rlsv3.RateLimitResponse)
		err := f.servers[0].conn.Invoke(t.Context(), rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, latin1, response)
		if got := formatResponse(response); err != nil || got != expected {
			t.Errorf("got %s, %v; expected %s", got, err, expected)
		}
	}
}
