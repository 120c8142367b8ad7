package service

import (
	"io"
	"net/http"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ratelimit/ratelimit/internal/problem"
)

// ServeJSON is ShouldRateLimit with both messages as protojson. The status is 200, 429 or 400.
func (s *Service) ServeJSON(w http.ResponseWriter, r *http.Request) {
	response, err := s.decideJSON(r, http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		problem.Write(w, http.StatusBadRequest, status.Convert(err).Message())
		return
	}
	body, err := protojson.Marshal(response)
	if err != nil {
		problem.Write(w, http.StatusInternalServerError, err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if response.OverallCode == codeOverLimit {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body) // fails only if the client has disconnected
}

func (s *Service) decideJSON(r *http.Request, body io.Reader) (*rlsv3.RateLimitResponse, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	request := new(rlsv3.RateLimitRequest)
	if err := protojson.Unmarshal(data, request); err != nil {
		return nil, err
	}
	return s.ShouldRateLimit(r.Context(), request)
}
