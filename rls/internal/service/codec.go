package service

import (
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A requestCodec decodes a RateLimitRequest itself, and delegates everything else.
//
// proto.Unmarshal rejects a string that is not UTF-8. A client can send such a header value, and
// Envoy admits a request whose call fails, so rejecting it would bypass every limit. It also
// allocates all descriptors before their number can be checked.
type requestCodec struct{ encoding.CodecV2 }

func (c requestCodec) Unmarshal(data mem.BufferSlice, message any) error {
	request, isRequest := message.(*rlsv3.RateLimitRequest)
	if !isRequest {
		return c.CodecV2.Unmarshal(data, message)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	return decodeRequest(buffer.ReadOnlyData(), request)
}

// A wireField is a varint or a length-delimited field. Its tag combines its number and wire type.
type wireField struct {
	tag    uint64
	varint uint64
	bytes  []byte
}

const (
	varintType = uint64(protowire.VarintType)
	bytesType  = uint64(protowire.BytesType)
)

func forEachField(data []byte, visit func(wireField) error) error {
	for len(data) > 0 {
		number, wireType, tagLength := protowire.ConsumeTag(data)
		if tagLength < 0 {
			return protowire.ParseError(tagLength)
		}
		data = data[tagLength:]
		field, valueLength := wireField{tag: protowire.EncodeTag(number, wireType)}, 0
		switch wireType {
		case protowire.VarintType:
			field.varint, valueLength = protowire.ConsumeVarint(data)
		case protowire.BytesType:
			field.bytes, valueLength = protowire.ConsumeBytes(data)
		default:
			valueLength = protowire.ConsumeFieldValue(number, wireType, data)
		}
		if valueLength < 0 {
			return protowire.ParseError(valueLength)
		}
		if err := visit(field); err != nil {
			return err
		}
		data = data[valueLength:]
	}
	return nil
}

// decodeRequest keeps one descriptor or entry more than the maximum, for validateRequest to reject.
func decodeRequest(data []byte, request *rlsv3.RateLimitRequest) error {
	return forEachField(data, func(field wireField) error {
		switch field.tag {
		case 1<<3 | bytesType:
			request.Domain = string(field.bytes)
		case 2<<3 | bytesType:
			if len(request.Descriptors) <= maxDescriptorCount {
				descriptor := new(commonv3.RateLimitDescriptor)
				request.Descriptors = append(request.Descriptors, descriptor)
				return decodeDescriptor(field.bytes, descriptor)
			}
		case 3<<3 | varintType:
			request.HitsAddend = uint32(field.varint)
		}
		return nil
	})
}

func decodeDescriptor(data []byte, descriptor *commonv3.RateLimitDescriptor) error {
	merge := proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}
	return forEachField(data, func(field wireField) error {
		switch field.tag {
		case 1<<3 | bytesType:
			if len(descriptor.Entries) <= maxEntryCount {
				entry := new(commonv3.RateLimitDescriptor_Entry)
				descriptor.Entries = append(descriptor.Entries, entry)
				return decodeEntry(field.bytes, entry)
			}
		case 2<<3 | bytesType:
			if descriptor.Limit == nil {
				descriptor.Limit = new(commonv3.RateLimitDescriptor_RateLimitOverride)
			}
			return merge.Unmarshal(field.bytes, descriptor.Limit)
		case 3<<3 | bytesType:
			if descriptor.HitsAddend == nil {
				descriptor.HitsAddend = new(wrapperspb.UInt64Value)
			}
			return merge.Unmarshal(field.bytes, descriptor.HitsAddend)
		case 4<<3 | varintType:
			descriptor.IsNegativeHits = field.varint != 0
		}
		return nil
	})
}

func decodeEntry(data []byte, entry *commonv3.RateLimitDescriptor_Entry) error {
	return forEachField(data, func(field wireField) error {
		switch field.tag {
		case 1<<3 | bytesType:
			entry.Key = string(field.bytes)
		case 2<<3 | bytesType:
			entry.Value = string(field.bytes)
		}
		return nil
	})
}
