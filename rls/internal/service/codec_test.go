package service

import (
	"bytes"
	"strconv"
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func newCompleteRequest() *rlsv3.RateLimitRequest {
	return &rlsv3.RateLimitRequest{Domain: "shop", HitsAddend: 3, Descriptors: []*commonv3.RateLimitDescriptor{{
		Entries:    []*commonv3.RateLimitDescriptor_Entry{{Key: "a", Value: "é"}, {Key: "b"}},
		Limit:      &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 5, Unit: 2},
		HitsAddend: wrapperspb.UInt64(0), IsNegativeHits: true,
	}, {}}}
}

// A field that a newer schema adds must be added to the decoder and to newCompleteRequest.
func TestDecodeRequest_SeedCoversEveryField(t *testing.T) {
	request := newCompleteRequest()
	for _, message := range []protoreflect.Message{
		request.ProtoReflect(), request.Descriptors[0].ProtoReflect(), request.Descriptors[0].Entries[0].ProtoReflect(),
	} {
		fields := message.Descriptor().Fields()
		for i := range fields.Len() {
			if !message.Has(fields.Get(i)) {
				t.Errorf("%s is not covered", fields.Get(i).FullName())
			}
		}
	}
}

func FuzzDecodeRequest(f *testing.F) {
	seed, err := proto.Marshal(newCompleteRequest())
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Add(append(seed, seed...))
	f.Add(seed[:len(seed)-3])
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, expected rlsv3.RateLimitRequest
		err := decodeRequest(data, &got)
		options := proto.UnmarshalOptions{DiscardUnknown: true}
		if options.Unmarshal(data, &expected) != nil {
			return
		}
		if err != nil || (validateRequest(&got) == nil) != (validateRequest(&expected) == nil) {
			t.Fatalf("decoded %v, %v; expected %v", &got, err, &expected)
		}
		if validateRequest(&expected) == nil && !proto.Equal(&got, &expected) {
			t.Fatalf("decoded %v, expected %v", &got, &expected)
		}
	})
}

func TestDecodeRequest_BoundsDescriptorCount(t *testing.T) {
	var request rlsv3.RateLimitRequest
	emptyDescriptor := []byte{2<<3 | 2, 0}
	if err := decodeRequest(bytes.Repeat(emptyDescriptor, maxRequestBytes/2), &request); err != nil {
		t.Fatal(err)
	}
	if len(request.Descriptors) != maxDescriptorCount+1 {
		t.Errorf("decoded %d descriptors", len(request.Descriptors))
	}
}

func TestValueMetrics_BoundsSeriesCount(t *testing.T) {
	metrics := newValueMetrics()
	for i := range maxDescriptorLabels + 5 {
		metrics.record("policy", strconv.Itoa(i), true)
	}
	metrics.record("policy", "0", true)
	for label, expected := range map[string]float64{"0": 2, overflowLabel: 5} {
		if got := testutil.ToFloat64(metrics.WithLabelValues("policy", label, "allowed")); got != expected {
			t.Errorf("%s: counted %v, expected %v", label, got, expected)
		}
	}
}
