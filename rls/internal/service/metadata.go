package service

import (
	"maps"
	"strings"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

type structFields = map[string]*structpb.Value

// buildMetadata returns the request, and the merged metadata of the rules that admitted it.
func buildMetadata(request *rlsv3.RateLimitRequest, matches []match, statuses []*descriptorStatus) *structpb.Struct {
	descriptorList := new(structpb.ListValue)
	var ruleMetadata *structpb.Struct
	for i, descriptor := range request.Descriptors {
		entryList := new(structpb.ListValue)
		for _, entry := range descriptor.GetEntries() {
			entryList.Values = append(entryList.Values, newStringValue(entry.GetKey()+"="+entry.GetValue()))
		}
		fields := structFields{"entries": structpb.NewListValue(entryList)}
		if limit := descriptor.GetLimit(); limit != nil {
			fields["limit"] = newStringValue(limit.String())
		}
		if addend := descriptor.GetHitsAddend(); addend != nil {
			fields["hitsAddend"] = structpb.NewNumberValue(float64(addend.Value))
		}
		descriptorList.Values = append(descriptorList.Values, structpb.NewStructValue(&structpb.Struct{Fields: fields}))
		if rule := matches[i].rule; rule != nil && statuses[i].Code == codeOK {
			ruleMetadata = mergeStructs(ruleMetadata, rule.Metadata)
		}
	}

	fields := structFields{"domain": newStringValue(request.Domain), "descriptors": structpb.NewListValue(descriptorList)}
	if request.HitsAddend != 0 {
		fields["hitsAddend"] = structpb.NewNumberValue(float64(request.HitsAddend))
	}
	if len(ruleMetadata.GetFields()) > 0 {
		fields["metadata"] = structpb.NewStructValue(ruleMetadata)
	}
	return &structpb.Struct{Fields: fields}
}

func newStringValue(text string) *structpb.Value {
	return structpb.NewStringValue(strings.ToValidUTF8(text, "\ufffd"))
}

// mergeStructs merges nested structs, and otherwise prefers first. It modifies neither argument,
// since both can belong to the configuration.
func mergeStructs(first, second *structpb.Struct) *structpb.Struct {
	merged := structFields{}
	maps.Copy(merged, second.GetFields())
	for name, value := range first.GetFields() {
		if a, b := value.GetStructValue(), merged[name].GetStructValue(); a != nil && b != nil {
			value = structpb.NewStructValue(mergeStructs(a, b))
		}
		merged[name] = value
	}
	return &structpb.Struct{Fields: merged}
}
