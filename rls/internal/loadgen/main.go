// Loadgen measures the requests per second of a rate limit service on loopback. It writes HTTP/2
// frames itself, because a grpc-go client would use as much CPU as the server that it measures.
//
// Each request has the domain "bench" and one descriptor with the entry "client". Every response must be OK
// and have a limit.
package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"
)

const (
	grpcPrefixBytes = 5
	windowBytes     = 1 << 30
)

func main() {
	port := flag.Int("port", 8081, "the gRPC port on 127.0.0.1")
	connectionCount := flag.Int("connections", 4, "HTTP/2 connections")
	streamCount := flag.Int("streams", 64, "concurrent calls per connection")
	keyCount := flag.Int("keys", 100_000, "distinct values of the entry")
	duration := flag.Duration("duration", 5*time.Second, "how long to send")
	flag.Parse()

	requests := encodeRequests(*keyCount)
	var responseCount atomic.Int64
	var connections sync.WaitGroup
	startTime := time.Now()
	for range *connectionCount {
		connections.Go(func() {
			count, err := runConnection("127.0.0.1:"+strconv.Itoa(*port), requests, *streamCount, startTime.Add(*duration))
			if err != nil {
				log.Fatal(err)
			}
			responseCount.Add(count)
		})
	}
	connections.Wait()
	fmt.Printf("%.0f requests/s (%d requests)\n", float64(responseCount.Load())/time.Since(startTime).Seconds(), responseCount.Load())
}

func encodeRequests(keyCount int) [][]byte {
	requests := make([][]byte, keyCount)
	for i := range requests {
		message, err := proto.Marshal(&rlsv3.RateLimitRequest{Domain: "bench", Descriptors: []*commonv3.RateLimitDescriptor{
			{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "client", Value: strconv.Itoa(i)}}},
		}})
		if err != nil {
			log.Fatal(err)
		}
		requests[i] = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	}
	return requests
}

// A connection ignores the errors of buffered writes, which Flush reports. It does not track the
// server's flow-control window, which exceeds the bytes of all open calls.
type connection struct {
	framer       *http2.Framer
	headerBlock  bytes.Buffer
	encoder      *hpack.Encoder
	nextStreamID uint32
}

var requestHeaders = []hpack.HeaderField{
	{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":authority", Value: "ratelimit"},
	{Name: ":path", Value: rlsv3.RateLimitService_ShouldRateLimit_FullMethodName},
	{Name: "content-type", Value: "application/grpc"}, {Name: "te", Value: "trailers"},
}

func (c *connection) sendRequest(message []byte) {
	c.headerBlock.Reset()
	for _, field := range requestHeaders {
		_ = c.encoder.WriteField(field)
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.nextStreamID, BlockFragment: c.headerBlock.Bytes(), EndHeaders: true})
	_ = c.framer.WriteData(c.nextStreamID, true, message)
	c.nextStreamID += 2
}

// runConnection keeps streamCount calls open until endTime, and returns the number of responses.
func runConnection(address string, requests [][]byte, streamCount int, endTime time.Time) (responseCount int64, err error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(endTime.Add(10 * time.Second))
	reader, writer := bufio.NewReaderSize(conn, 1<<16), bufio.NewWriterSize(conn, 1<<16)
	c := &connection{framer: http2.NewFramer(writer, reader), nextStreamID: 1}
	c.encoder = hpack.NewEncoder(&c.headerBlock)
	c.framer.SetReuseFrames()
	_, _ = writer.WriteString(http2.ClientPreface)
	_ = c.framer.WriteSettings()
	_ = c.framer.WriteWindowUpdate(0, windowBytes)

	var response rlsv3.RateLimitResponse
	var completedCount int64
	for openCount := 0; ; {
		if reader.Buffered() == 0 {
			for ; openCount < streamCount && time.Now().Before(endTime); openCount++ {
				c.sendRequest(requests[rand.IntN(len(requests))])
			}
			if err := writer.Flush(); err != nil || openCount == 0 {
				return responseCount, err
			}
		}
		frame, err := c.framer.ReadFrame()
		switch frame := frame.(type) {
		case *http2.DataFrame:
			err = proto.Unmarshal(frame.Data()[grpcPrefixBytes:], &response)
			if response.OverallCode != rlsv3.RateLimitResponse_OK || response.Statuses[0].CurrentLimit == nil {
				err = fmt.Errorf("unexpected response: %v", &response)
			}
			responseCount++
		case *http2.HeadersFrame:
			if frame.StreamEnded() {
				if openCount, completedCount = openCount-1, completedCount+1; completedCount > responseCount {
					err = errors.New("a call ended with a gRPC error")
				}
			}
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				err = c.framer.WriteSettingsAck()
			}
		case *http2.PingFrame:
			err = c.framer.WritePing(true, frame.Data)
		case *http2.GoAwayFrame, *http2.RSTStreamFrame:
			err = fmt.Errorf("the server sent %v", frame)
		}
		if err != nil {
			return 0, err
		}
	}
}
